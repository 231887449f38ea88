import numpy as np
import pytest

from mapper.tools.verify.metrics import OutputMeter, channel_axis


def measured(axis, *pairs):
    meter = OutputMeter("y", axis)
    for found, expected in pairs:
        meter.add(np.array(found), np.array(expected))
    return meter.result()


def test_figures_worked_out_on_paper():
    result = measured(1, ([[3.0, 4.0]], [[3.0, 4.0]]), ([[4.0, 3.0]], [[4.0, 5.0]]))
    assert result.sqnr_db == pytest.approx(10 * np.log10(66 / 4), abs=0.01)
    assert result.cosine == pytest.approx(56 / np.sqrt(50 * 66), abs=1e-6)
    assert result.top1_agreement == 0.5
    assert (result.worst_channel.index, result.worst_channel.sqnr_db) == (1, pytest.approx(10.11, abs=0.01))


def test_dead_scores_show_in_the_worst_channel_though_the_ratio_hides_them():
    expected = np.full((1, 5, 100), 600.0)
    expected[:, 4] = 0.5
    result = measured(channel_axis(expected.shape), (np.where(expected < 1, 0, expected), expected))
    assert result.sqnr_db > 60
    assert (result.worst_channel.axis, result.worst_channel.index, result.worst_channel.sqnr_db) == (1, 4, 0)


@pytest.mark.parametrize(
    ("found", "expected", "sqnr_db"),
    [
        ([1.0, np.nan, -np.inf], [1.0, np.nan, -np.inf], 200),
        ([1.0, np.nan], [1.0, 2.0], -200),
        ([1.0, 2.0], [1.0, np.inf], -200),
        ([0.0], [0.0], 200),
        ([1.0], [0.0], -200),
        ([1.0, 2.0], [1.0, 2.0, 3.0], 0),
        ([1.0], [], -200),
        (["cat", "dog"], ["cat", "cow"], 3.01),
    ],
)
def test_odd_values_never_pass_for_agreement(found, expected, sqnr_db):
    assert measured(None, (found, expected)).sqnr_db == sqnr_db


@pytest.mark.parametrize(("wrong", "passed"), [(5, True), (15, False)])
def test_labels_pass_the_default_floor_by_how_often_they_are_equal(wrong, passed):
    expected = np.r_[np.ones(100, np.int64), np.zeros(900, np.int64)]
    found = np.r_[np.full(wrong, 900), expected[wrong:]]
    meter = OutputMeter("labels", None)
    meter.add(found, expected)
    assert (meter.result().passed, meter.result(min_sqnr_db=20).passed) == (passed, False)
