"""Any server that speaks OpenAI's protocol. A lane cannot name it, since nothing says how to start one."""

from lanewright.engines.base import Engine

OPENAI = Engine(name="openai")
