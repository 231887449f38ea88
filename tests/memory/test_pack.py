import itertools
import random

import pytest

from mapper.memory import Block, pack

KB = 1024


def assert_legal(blocks, packing, banks, bank_bytes, alignment_bytes):
    placed = [(block, place) for block, place in zip(blocks, packing.places, strict=True) if place is not None]
    for block, (bank, offset) in placed:
        assert 0 <= bank < banks
        assert 0 <= offset <= bank_bytes - block.size_bytes
        assert offset % alignment_bytes == 0
    for (one, (bank, offset)), (other, (other_bank, other_offset)) in itertools.combinations(placed, 2):
        if bank == other_bank and one.lanes & other.lanes and one.first < other.last and other.first < one.last:
            assert offset + one.size_bytes <= other_offset or other_offset + other.size_bytes <= offset


def pack_l2(blocks, effort=0):
    packing = pack(blocks, banks=2, bank_bytes=512 * KB, alignment_bytes=32, effort=effort)
    assert_legal(blocks, packing, 2, 512 * KB, 32)
    return packing


@pytest.mark.parametrize("seed", range(30))
def test_random_blocks_never_overlap_and_the_result_repeats(seed):
    rng = random.Random(seed)
    blocks = []
    for _ in range(120):
        first = rng.randrange(100)
        size_bytes = rng.randint(1, rng.choice([10, 100, 40 + 12 * seed]) * KB)
        blocks.append(Block(first, first + rng.randint(1, rng.choice([3, 30])), size_bytes, rng.randint(1, 15)))
    assert pack_l2(blocks) == pack_l2(blocks)


def test_large_maps_alternate_between_banks_beside_rolling_weights():
    sizes = itertools.cycle([401, 300, 310, 401, 401, 290])
    blocks = [Block(10 * layer, 10 * layer + 20, next(sizes) * KB) for layer in range(30)]
    blocks += [Block(40 * layer, 40 * layer + 40, 100 * KB) for layer in range(7)]
    blocks += [Block(step, step + 2, 52 * KB) for step in range(300)]
    assert pack_l2(blocks).fits


def test_only_the_block_that_overloads_is_left_out():
    blocks = [Block(0, 100, 400 * KB), *(Block(step, step + 2, 450 * KB) for step in range(50))]
    assert [index for index, place in enumerate(pack_l2(blocks).places) if place is None] == [0]


def test_a_block_larger_than_a_bank_does_not_fit():
    packing = pack_l2([Block(0, 1, 513 * KB), Block(0, 1, KB)])
    assert packing.places == (None, (0, 0))
    assert not packing.fits


def test_lanes_share_addresses():
    assert pack_l2([Block(0, 1, 512 * KB, 1 << lane) for lane in range(8) for _ in range(2)]).fits


def test_an_address_rests_before_it_is_used_again():
    places = pack_l2([Block(step, step + 1, 100 * KB) for step in range(20)]).places
    assert all(len(set(places[step : step + 4])) == 4 for step in range(17))


def test_a_huge_bank_is_packed_low():
    blocks = [Block(step, step + 2, KB) for step in range(20)]
    assert pack(blocks, banks=1, bank_bytes=1 << 40, alignment_bytes=64).peak_bytes == 2 * KB


def test_no_blocks():
    assert pack_l2([]).fits


def jigsaw(rng, banks, bank_bytes):
    """Blocks cut from full banks, so that they fit with no byte to spare."""
    pieces = [Block(0, 60, bank_bytes)] * banks
    while len(pieces) < 70:
        piece = rng.choices(pieces, [(each.last - each.first) * each.size_bytes for each in pieces])[0]
        pieces.remove(piece)
        if rng.random() < 0.6:
            cut = rng.randint(piece.first, piece.last)
            halves = [piece._replace(last=cut), piece._replace(first=cut)]
        else:
            cut = rng.randint(0, piece.size_bytes)
            halves = [piece._replace(size_bytes=cut), piece._replace(size_bytes=piece.size_bytes - cut)]
        pieces += [half for half in halves if half.size_bytes and half.first < half.last]
    rng.shuffle(pieces)
    return pieces


@pytest.mark.parametrize("banks", [1, 2, 3])
def test_effort_solves_jigsaws_that_the_quick_passes_do_not(banks):
    solved = {0: 0, 2: 0}
    for seed, effort in itertools.product(range(12), solved):
        blocks = jigsaw(random.Random(seed), banks, 200)
        packing = pack(blocks, banks=banks, bank_bytes=200, alignment_bytes=1, effort=effort)
        assert_legal(blocks, packing, banks, 200, 1)
        solved[effort] += packing.fits
    assert solved[0] < solved[2] == 12
