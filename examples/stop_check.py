"""A whole check. To make it part of every comparison, put it in lanewright/checks/ and list it in table.py."""

from lanewright.checks.base import Check
from lanewright.checks.result import Result
from lanewright.workloads.workload import TrialRequest, Workload


class StopCheck(Check):
    """A reply ends at a stop sequence."""

    name, needs = "stop", ("completions",)

    async def workload(self, server, setup, trial):
        return Workload(requests=[TrialRequest(body={"prompt": "1, 2, 3,", "max_tokens": 12, "stop": [","]})])

    async def measure(self, server, workload):
        [body] = workload.bodies()
        return {"stopped": "," not in (await server.client.generate(body)).text}

    def judge(self, pairs, setup):
        [(baseline, candidate)] = pairs
        if candidate["stopped"]:
            return Result(self.name, "pass", "a reply ends at its stop sequence")
        return Result(self.name, "fail" if baseline.get("stopped", True) else "skipped", "a stop sequence is ignored")
