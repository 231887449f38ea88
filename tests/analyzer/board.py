"""A board's samples whose answers are known."""

RUNS = 12
"""After one run of warm-up."""


def write_samples(path, layers, column):
    """On channel 0 the first layer is always the slowest. On channel 1 the second is, in two runs of three."""
    first, second, third, fourth = layers[:4]
    lines = ["inference,layer,column,channel,direction,MB/s"]
    for run in range(RUNS + 1):
        rates = {
            0: {first: 400 + run, second: 3000, third: 4500 - run, fourth: 2650},
            1: {first: 2750, second: 4000 if run % 3 == 0 else 500, third: 4400, fourth: 2600},
        }
        for channel, by_layer in rates.items():
            lines += [f"{run},{name},{column},{channel},read,{rate if run else 50}" for name, rate in by_layer.items()]
    path.write_text("\n".join(lines) + "\n")
