"""`compare` with several model files, from the command to the page."""

from tests.support.workbench import write_gguf


def test_several_models_give_the_quant_table_in_every_form(bench):
    lane = bench.scripted_lane()
    for name, padding in (("model.gguf", 4000), ("q8.gguf", 2000), ("q4.gguf", 1000)):
        file = write_gguf(bench.folder / name)
        file.write_bytes(file.read_bytes() + bytes(padding))

    found = bench.json("compare", lane, "q8.gguf", "q4.gguf")

    rows = found["quants"]["rows"]
    assert [(row["model"], row["run"], row["size_bytes"]) for row in rows] == [
        (name, run, (bench.folder / name).stat().st_size)
        for name, run in zip(
            ("model.gguf", "q8.gguf", "q4.gguf"), (None, *(run["id"] for run in found["runs"])), strict=True
        )
    ]
    assert (found["verdict"], found["quants"]["recommended"]) == ("pass", "q4.gguf")
    assert bench.json("runs", rows[1]["run"])["quants"] == found["quants"]
    assert "Smallest within the budget: q4.gguf" in bench.run("report", rows[1]["run"], "--markdown").stdout
