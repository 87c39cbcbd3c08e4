from types import SimpleNamespace as Fake

import pytest

from lanewright.servers import memory_fit


def device(*free, gpus=("0",)):
    return Fake(gpus=gpus, free=lambda: list(free))


def launch(size=0, stop=None, elsewhere=False):
    lane = Fake(runs_elsewhere=elsewhere, build=Fake(launcher=stop and Fake(stop=stop)))
    return Fake(model=Fake(size=size), lane=lane)


@pytest.mark.parametrize(
    ("free", "size", "fits"),
    [
        ((125,), [100], True),
        ((124,), [100], False),
        ((900, 10), [100, 100], False),
        ((900,), [0], False),
        ((), [1], False),
    ],
)
def test_an_engine_fits_only_if_its_size_is_known_and_every_gpu_has_room_to_spare(free, size, fits):
    assert memory_fit.fits(device(*free), size) is fits


def test_an_estimate_grows_with_the_model_and_never_shrinks():
    sizes = [memory_fit.estimated_size(launch(size), launch(10), [100]) for size in (20, 5, 0)]
    assert sizes == [[200], [100], [100]]


def test_on_a_cpu_the_fall_in_free_memory_counts_only_for_an_engine_that_runs_elsewhere():
    process, cpu = Fake(memory=lambda: 30), device(50, gpus=())

    assert memory_fit.memory_taken(device(50), [100], launch(), process) == [50]
    assert memory_fit.memory_taken(cpu, [100], launch(), process) == [30]
    assert memory_fit.memory_taken(cpu, [100], launch(elsewhere=True), process) == [50]


def test_one_stop_command_without_a_port_keeps_two_engines_apart():
    assert memory_fit.can_stop_separately([launch(), launch(stop="stop {port}")])
    assert not memory_fit.can_stop_separately([launch(stop="stop {port}"), launch(stop="stop")])
