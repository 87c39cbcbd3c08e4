import re
from itertools import combinations
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from lanewright.checks.result import Result
from lanewright.compare.report import charts, svg
from lanewright.compare.report.svg import Axis, Point, Series
from lanewright.voice.train.record import Evaluation
from lanewright.voice.train.run import loss_plot

MARKUP = '</text><a b="c">&'
SIZES = st.floats(1e-6, 1e9)


def found(picture, tag):
    return ElementTree.fromstring(picture).findall(f".//{{*}}{tag}")


def places(picture):
    """The dots of the data, which unlike the legend's have a hover text."""
    return [(float(dot.get("cx")), float(dot.get("cy"))) for dot in found(picture, "circle") if len(dot)]


@settings(max_examples=150, derandomize=True)
@given(st.lists(SIZES | SIZES.map(lambda size: -size) | st.just(0), max_size=5), st.booleans(), st.booleans())
def test_ticks_are_few_and_distinct_and_enclose_the_values(values, log, zero):
    axis = Axis("", log=log, zero=zero)
    shown = list(filter(axis.shows, values))

    ticks = axis.ticks(shown)

    assert 2 <= len(set(map(axis.format, ticks))) == len(ticks) <= 8
    assert all(-1e-6 <= axis.share(value, ticks) <= 1 + 1e-6 for value in shown)


def test_a_log_axis_spaces_doublings_evenly_and_unknown_values_are_left_out():
    points = [Point(1, 1), Point(2, 2), Point(3, None), Point(0, 1), Point(4, 3), Point(4, float("nan"))]

    (x1, y1), (x2, y2), (x3, y3) = places(svg.lines(Axis("s"), Axis("n", log=True), [Series("a", points)]))

    assert abs((x2 - x1) - (x3 - x2)) < 0.2
    assert x1 < x2 and y1 > y2 > y3


def test_labels_stay_text_and_crowded_ones_give_way():
    crowd = [Point(1, 1, MARKUP, note=MARKUP), *(Point(1, 1, f"trial {n}") for n in range(20)), Point(2, 2, "far")]

    picture = svg.scatter(Axis(MARKUP), Axis(MARKUP), [Series(MARKUP, crowd)])

    labels = [each for each in found(picture, "text") if each.get("font-size") == "11"]
    assert (labels[0].text, labels[-1].text, found(picture, "a")) == (MARKUP, "far", [])
    for one, other in combinations(labels, 2):
        assert (
            one.get("text-anchor") != other.get("text-anchor") or abs(float(one.get("y")) - float(other.get("y"))) > 11
        )
    assert sum("trial" in each.text for each in found(picture, "title")) == 20


def test_each_loss_is_drawn_on_its_own_side_of_the_margin():
    def check(name, verdict, estimate):
        return Result(name, verdict, "", estimate=estimate, low=estimate - 0.01, high=estimate + 0.01, margin=0.1)

    picture = charts.intervals([check("a", "pass", 0.05), check("b", "fail", 0.2), check("c", "fail", 50)])

    [past_the_margin], [arrow] = found(picture, "rect"), found(picture, "path")
    passed, failed = (float(dot.get("cx")) for dot in found(picture, "circle"))
    assert passed < float(past_the_margin.get("x")) < failed < float(re.match(r"M([\d.]+)", arrow.get("d"))[1])


def test_the_loss_plot_is_a_file_of_its_own():
    picture = loss_plot([Evaluation(0, 3.2, None, 0, 0), Evaluation(4, 3, 2.9, 100, 1)])

    assert ElementTree.fromstring(picture).tag == "{http://www.w3.org/2000/svg}svg"
    assert len(places(picture)) == 3
