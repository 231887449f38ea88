"""Edits of the details.json of `rounds_model`, for what no small compile gives."""


def failsafe(document):
    next(node for node in document["nodes"] if node["cpu_reason"])["failsafe"] = True


def moved(document):
    """The critical path leaves the first layer a microsecond sooner, and spends it in the second."""
    cycles = round(document["target"]["device"]["clock_mhz"])
    for layer, change in zip(document["profile"]["layers"], (-cycles, cycles), strict=False):
        layer["latency_cycles"] += change
        layer["critical"]["overhead"] += change


def older(document):
    """As the second release wrote it."""
    del document["profile"]["core_cycles"]
    for partition in document["partitions"]:
        del partition["host_times"]
        partition.get("mapping", {}).pop("unit_times", None)
        for each in partition.get("mapping", {}).get("timeline", ()):
            del each["waits"]
            each["lanes"] = [lane | {"units": []} for lane in each["lanes"]]


EDITS = {edit.__name__: edit for edit in (failsafe, moved, older)}
