import contextlib

import pytest
from doom_maps import SCENARIOS, make_binary_corridor_lumps, make_corridor_lumps
from hypothesis import given
from hypothesis import strategies as st

from ar4e import Ar4eError
from ar4e.envs.doom.level import read_level
from ar4e.envs.doom.scenario import read_scenario
from ar4e.envs.doom.wad import read_lumps, write_lumps


@pytest.mark.parametrize("path", sorted(SCENARIOS.glob("*.wad")), ids=lambda path: path.stem)
def test_exit_detection_matches_script_source(path):
    lumps = read_lumps(path.read_bytes(), path)
    source = next(bytes(data) for name, data in lumps if name == "SCRIPTS")
    level = read_level(lumps, "MAP01", path)
    assert level.has_exit == level.exit_needs_reward == (b"Exit_Normal" in source)


def test_game_map_has_ordinary_exit_at_known_position():
    level = read_scenario(SCENARIOS / "freedoom2.cfg").level
    assert level.has_exit and not level.exit_needs_reward and level.goal


def test_exit_in_actor_definition_is_detected():
    lumps = [*make_corridor_lumps(special=0), ("DECORATE", b"TNT1 A 0 Exit_Normal(0)")]
    level = read_level(lumps, "MAP01", "a.wad")
    assert level.has_exit and level.goal is None


@given(st.booleans(), st.integers(0), st.binary(min_size=1, max_size=4))
def test_corrupt_wad_raises_only_ar4e_error(is_text, offset, patch):
    wad = bytearray(
        write_lumps(make_corridor_lumps() if is_text else make_binary_corridor_lumps(True))
    )
    offset %= len(wad)
    wad[offset : offset + len(patch)] = patch
    with contextlib.suppress(Ar4eError):
        lumps = read_lumps(bytes(wad), "a.wad")
        if lumps and lumps[0][0] == "MAP01":
            assert len(read_level(lumps, "MAP01", "a.wad").walls) <= 7
