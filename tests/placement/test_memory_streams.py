"""A Plan's `memory_streams` reaches the schedule, which then counts on fewer transfers at a time."""

import msgspec

import mapper
from mapper.codegen import control
from mapper.placement import plans_json, read_plans
from tests.small_models import from_text

MEMORIES = 3


def test_the_schedule_keeps_to_the_plans_streams(tmp_path, monkeypatch):
    model = from_text("g (float[1,512] x) => (float[1,768] y) { y = MatMul(x, w) }", w=(512, 768))
    given, saved = tmp_path / "given.json", tmp_path / "saved.json"
    options = {"output": tmp_path / "out", "precision": "bf16", "save_plan": saved}
    mapper.compile(model, strategy="tensor_parallel", **options)
    (plan,), schedules, control_of = read_plans(saved), [], control.control_of
    monkeypatch.setattr(control, "control_of", lambda each, target: schedules.append(each) or control_of(each, target))

    def most_at_once(streams):
        schedules.clear()
        given.write_bytes(plans_json([msgspec.structs.replace(plan, memory_streams=streams)]))
        mapper.compile(model, plan=given, **options)
        assert read_plans(saved)[0].memory_streams == streams
        spans = [(each.start, each.receivers[0].end) for each in schedules[0].operations if not each.is_kernel]
        long = [(start, end) for start, end in spans if end - start > 2000]
        return max(sum(start <= now < end for start, end in long) for now, _ in long)

    assert most_at_once(2) == 2 * MEMORIES < most_at_once(0)
