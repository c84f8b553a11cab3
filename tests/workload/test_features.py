import numpy as np
import pytest

from phased.workload.live.processes import CodeMap
from phased.workload.models.features import Recipe, cepstra, invert_cepstra, windows
from phased.workload.models.model import MAX_INPUTS, MAX_WINDOWS, bounded, joined, sample
from phased.workload.models.reuse import Reuse
from phased.workload.models.synthesis import relocated
from tests.workload.support import WINDOW, trace

DATA, LIVE = Recipe.of("data"), Recipe.of("live")


def frames(addresses, recipe=DATA):
    return joined(windows([addresses], recipe)).frames


@pytest.mark.parametrize("span", [3, 300, 3000])
def test_reuse_agrees_with_a_slow_and_obvious_version(span):
    rng = np.random.default_rng(span)
    regions = rng.integers(0, 3, 6000)
    addresses = ((regions << 40) + rng.integers(0, span << 12, 6000)).astype(np.uint64)
    stack, last_in_region, last_in_page, expected = [], {}, {}, []
    for region, address in zip(regions.tolist(), addresses.tolist(), strict=True):
        page = address >> 12
        distance = min(stack.index(page) + 1, 1024) if page in stack else 1024
        step = address - last_in_page[page] if distance < 1024 else 0
        expected.append([distance, page - last_in_region.get(region, page), step])
        if page in stack:
            stack.remove(page)
        stack.insert(0, page)
        last_in_region[region], last_in_page[page] = page, address
    found = np.empty((3, 6000), np.int64)
    Reuse().measure(addresses, found)
    assert found.T.tolist() == expected


def test_the_papers_features_are_real_cepstra_of_page_numbers():
    addresses = trace("hash", windows=1)
    spectra = np.fft.fft((addresses // 4096).reshape(100, 120).astype(float))
    expected = np.fft.ifft(np.log(np.abs(spectra) + 0.001)).real[:, :10]
    np.testing.assert_allclose(
        frames(addresses, Recipe.of("data", "paper"))[0], expected, atol=1e-3
    )


def test_inversion_gives_back_the_cepstra():
    wanted = np.random.default_rng(0).normal(0, 0.3, (20, 10))
    np.testing.assert_allclose(cepstra(invert_cepstra(wanted), offset=0), wanted, atol=1e-9)


@pytest.mark.parametrize("program", ["scan", "hash", "loop"])
def test_locality_does_not_depend_on_where_regions_are(program):
    addresses = trace(program)
    moved = relocated(addresses, np.random.default_rng(1))
    assert len(set((moved - addresses).tolist())) == 2  # the stack and the heap, differently
    np.testing.assert_array_equal(frames(moved), frames(addresses))


def test_blocks_of_any_size_give_the_same_windows():
    addresses = trace("hash")
    blocks = np.split(addresses, [0, 1, 119, WINDOW, WINDOW + 1, 40_000])
    np.testing.assert_array_equal(joined(windows(blocks, DATA)).frames, frames(addresses))


@pytest.mark.parametrize("features", ["locality", "paper"])
@pytest.mark.parametrize("source", ["data", "live"])
def test_extreme_addresses_give_finite_frames(source, features):
    recipe = Recipe.of(source, features)
    anywhere = np.random.default_rng(2).integers(0, 1 << 64, WINDOW, np.uint64)
    for addresses in np.zeros(WINDOW, np.uint64), np.full(WINDOW, 2**64 - 1, np.uint64), anywhere:
        found = frames(addresses, recipe)
        assert found.shape[1:] == (recipe.frames, recipe.width)
        assert np.isfinite(found).all()


def test_a_long_input_is_sampled_evenly_and_a_label_stays_bounded():
    numbered = np.repeat(np.arange(1500, dtype=np.uint64), LIVE.references)
    excerpt = sample(windows([numbered], Recipe.of("live", "paper")))
    assert excerpt.references == len(numbered)
    kept = excerpt.windows.addresses[:, 0, 0]
    np.testing.assert_allclose(kept, np.linspace(0, 1500, MAX_WINDOWS), atol=16)
    excerpts = bounded([excerpt] * 50)
    assert len(excerpts) == MAX_INPUTS
    assert sum(len(one.windows.frames) for one in excerpts) == MAX_WINDOWS
    assert sum(one.references for one in excerpts) == 50 * len(numbered)


def test_code_addresses_are_sizes_and_file_offsets():
    code = CodeMap(
        b"1000-2000 r--p 00000000 fe:00 77   /bin/a\n"
        b"2000-5000 r-xp 00001000 fe:00 77   /bin/a name with r-xp\n"
        b"9000-a000 rwxp 00000000 00:00 0 \n"
        b"ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0   [vsyscall]\n"
    )
    pointers = np.array([0x10, 0x1800, 0x2010, 0x4FFF, 0x5000, 0x9123, 2**64 - 1], np.uint64)
    assert code.locate(pointers).tolist() == [3 << 32 | 0x1010, 3 << 32 | 0x3FFF, 0]
    assert CodeMap(b"").locate(pointers).size == 0
