"""One thread's replay of a control listing on a model of an AIE-ML array. It knows only docs/reference/control.md."""

from collections import Counter, defaultdict, deque

import numpy as np

MEMORY_PORTS = {"dma": (6, 6), "north": (4, 6), "south": (6, 4)}
INTERFACE_PORTS = {"north": (4, 6), "south": (8, 6), "east": (4, 4), "west": (4, 4)}
"""Inputs and outputs."""
NEXT_TILE = {"north": (0, 1, "south"), "south": (0, -1, "north"), "east": (1, 0, "west"), "west": (-1, 0, "east")}
WINDOW = 0x80000


def tile_of(line):
    return line["tile"]["column"], line["tile"]["row"]


def port_of(line, name):
    port, tile = line[name], tile_of(line)
    assert port["number"] < (MEMORY_PORTS if tile[1] else INTERFACE_PORTS)[port["type"]][name == "output"], line
    is_dma = not tile[1] and port["type"] == "south"
    assert port["mux"] == ("dma" if is_dma else None), line
    assert not is_dma or port["number"] in ((2, 3) if name == "output" else (3, 7)), line
    return port["type"], port["number"]


def words_of(bd, use):
    index, words = np.arange(bd["length_words"]), use % bd["iterations"] * bd["iteration_step_words"]
    for dimension in bd["dimensions"]:
        index, place = np.divmod(index, dimension["wrap"]) if dimension["wrap"] else (0, index)
        words = words + place * dimension["step_words"]
    return words


def lock_of(bd, use):
    column, row = tile_of(bd)
    assert row and 0 <= use["lock"] < 192 and (bd["channel"] < 4 or use["lock"] // 64 == 1), bd
    return column + use["lock"] // 64 - 1, row, use["lock"] % 64


class Replay:
    def __init__(self, lines, top_row):
        self.top_row, self.settings, self.bds = top_row, defaultdict(list), {}
        self.queues, self.locks, self.tokens = defaultdict(deque), Counter(), Counter()
        self.ddr_words = defaultdict(list)
        """By subgraph, kind, port and execution; weights count within their file."""
        self.call_tasks = Counter(self.call(line) for line in lines if line["action"] == "push" and line["kernel"])
        current = None
        for line in lines:
            if current != (line["subgraph"], line["round"]):
                self.end_round()
                current = (line["subgraph"], line["round"])
            getattr(self, line["action"])(line)
        self.end_round()
        assert not any(self.settings.values()), "a switch is left set"

    @staticmethod
    def call(line):
        return line["subgraph"], line["round"], line["operation"]

    @staticmethod
    def setting(line):
        return {key: value for key, value in line.items() if key not in ("action", "round")}

    def end_round(self):
        assert not any(self.queues.values()) and not any(self.locks.values())
        self.tokens.clear()

    def connect(self, line):
        ports = {name: port_of(line, name) for name in ("input", "output") if name in line}
        others = self.settings[tile_of(line)]
        assert "output" not in line or all(other.get("output") != line["output"] for other in others), line
        if line["kind"] == "circuit" and line["tile"]["row"]:
            (source, first), (target, second) = ports.values()
            assert first == second or (source == "dma") != (target == "dma"), line
        assert [rule["slot"] for rule in line.get("rules", ())] == [0, 1, 2, 3][: len(line.get("rules", ()))]
        assert not any(self.queues.values()), "a switch is set while a task runs"
        others.append(self.setting(line))

    def disconnect(self, line):
        assert not any(self.queues.values()), "a switch is cleared while a task runs"
        self.settings[tile_of(line)].remove(self.setting(line))

    def lock(self, line):
        self.locks[*tile_of(line), line["lock"]] = line["value"]

    def descriptor(self, line):
        tile = tile_of(line)
        assert line["bd"] // 24 == line["channel"] % 2 if tile[1] else line["bd"] < 16, line
        assert (line["address"] is None, line["ddr"] is None) == (not tile[1], bool(tile[1])), line
        queued = (chain for key, queue in self.queues.items() if key[0] == tile for _, chain in queue)
        assert all(bd["bd"] != line["bd"] for chain in queued for bd in chain), f"it is in use: {line}"
        self.bds[tile, line["bd"]] = line

    def push(self, line):
        chain = [self.bds.pop((tile_of(line), line["bd"]))]
        while chain[-1]["next_bd"] is not None:
            chain.append(self.bds.pop((tile_of(line), chain[-1]["next_bd"])))
        assert all(bd[key] == line[key] for bd in chain for key in ("direction", "channel", "operation")), line
        queue = self.queues[tile_of(line), line["direction"], line["channel"]]
        queue.append((line, chain))
        assert len(queue) <= 4 and 1 <= line["repeats"] <= 256, line

    def wait(self, line):
        while self.tokens[tile_of(line), line["direction"], line["channel"]] < line["tokens"]:
            assert any(self.try_to_run(key) for key in list(self.queues) if key[1] == "mm2s"), f"blocked at {line}"

    def try_to_run(self, sender):
        if not self.queues[sender]:
            return False
        push, chain = self.queues[sender][0]
        if push["kernel"]:
            keys = [key for key, queue in self.queues.items() if queue and self.call(queue[0][0]) == self.call(push)]
            if len(keys) < self.call_tasks[self.call(push)]:
                return False
        else:
            keys = [sender, *self.ends(sender, chain[0]["packet_id"])]
        if not all(self.queues[key] for key in keys):
            return False
        tasks = [self.queues[key][0] for key in keys]
        acquiring = (bd for _, chain in tasks for bd in chain if bd["acquire"])
        if any(self.locks[lock_of(bd, bd["acquire"])] != bd["acquire"]["value"] for bd in acquiring):
            return False
        if not push["kernel"]:
            assert len(keys) > 1 and {each["operation"] for each, _ in tasks} == {push["operation"]}, push
            assert len({each["repeats"] * sum(bd["length_words"] for bd in chain) for each, chain in tasks}) == 1
        for key in keys:
            self.end_task(key)
        return True

    def end_task(self, key):
        push, chain = self.queues[key].popleft()
        self.tokens[key] += push["token"]
        if push["kernel"] and push["direction"] == "mm2s":
            assert self.ends(key, chain[0]["packet_id"]) == ["cores"], push
        for use in range(push["repeats"]):
            for bd in chain:
                self.visit(bd, words_of(bd, use))
                if bd["release"]:
                    self.locks[lock := lock_of(bd, bd["release"])] += bd["release"]["value"]
                    assert 0 <= self.locks[lock] <= 63, bd

    def visit(self, bd, words):
        if ddr := bd["ddr"]:
            assert ddr["offset_bytes"] + 4 * words.max() < ddr["size_bytes"], bd
            first = (ddr["offset_bytes"] + (ddr["file_offset_bytes"] or 0)) // 4
            self.ddr_words[bd["subgraph"], ddr["kind"], ddr["port"], ddr["execution"]] += (first + words).tolist()
        else:
            window = bd["address"] // WINDOW
            assert window == (bd["address"] + 4 * words.max()) // WINDOW, bd
            assert window == 1 or (window in (0, 2) and bd["channel"] < 4), bd
            assert not bd["acquire"] or bd["acquire"]["lock"] // 64 == window, bd

    def ends(self, sender, packet_id):
        tile, _, channel = sender
        return self.follow(tile, ("dma", channel) if tile[1] else ("south", (3, 7)[channel]), packet_id)

    def follow(self, tile, port, packet_id):
        found = []
        for setting in self.outputs(tile, port, packet_id):
            side, number = port_of(setting, "output")
            header = None if setting.get("drop_header") else packet_id
            if side == "dma" or setting["output"]["mux"]:
                assert header is None, f"a header lands in memory: {setting}"
                found.append((tile, "s2mm", number if tile[1] else number - 2))
            elif (side, tile[1]) == ("north", self.top_row):
                found.append("cores")
            else:
                east, north, facing = NEXT_TILE[side]
                found += self.follow((tile[0] + east, tile[1] + north), (facing, number), header)
        assert found, f"nothing takes packet {packet_id} from {port} of {tile}"
        return found

    def outputs(self, tile, port, packet_id):
        entries = [each for each in self.settings[tile] if "input" in each and port_of(each, "input") == port]
        if not entries or entries[0]["kind"] == "circuit":
            return entries
        rule = next(rule for rule in entries[0]["rules"] if not (rule["id"] ^ packet_id) & rule["mask"])
        served = (each for each in self.settings[tile] if each.get("arbiter") == rule["arbiter"])
        return [each for each in served if each["select_mask"] >> rule["select"] & 1]
