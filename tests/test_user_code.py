import sys
from pathlib import Path

import pytest
from gymnasium.wrappers import ClipAction, TimeLimit

from ar4e import Ar4eError, Config
from ar4e.errors import UntrustedCodeError
from ar4e.user_code import POLICY_SETTINGS, TRAINING_SETTINGS, import_user_code, restore_user_code


@pytest.fixture
def module_name(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("ar4e.user_code._trusted_objects", {})
    Path("their_code.py").write_text("class First: pass\nclass Second: pass")
    yield "their_code"
    sys.modules.pop("their_code", None)


def test_stored_names_are_refused_together_and_not_imported(module_name):
    stored = Config(env="their_code:Env-v0", bonus="their_code:First", wrappers="their_code:Second")
    with pytest.raises(UntrustedCodeError) as error:
        restore_user_code(stored, TRAINING_SETTINGS)
    assert error.value.settings == {
        "env": "their_code:Env-v0",
        "bonus": "their_code:First",
        "wrappers": ["their_code:Second"],
    }
    assert restore_user_code(stored, POLICY_SETTINGS) == stored
    assert module_name not in sys.modules


def test_a_class_of_an_imported_module_is_refused_until_the_user_names_it(module_name):
    import_user_code(Config(encoder="their_code:First"))
    restored = restore_user_code(Config(encoder="their_code:First"), POLICY_SETTINGS)
    assert restored.encoder is sys.modules[module_name].First
    with pytest.raises(UntrustedCodeError, match="encoder='their_code:Second'"):
        restore_user_code(Config(encoder="their_code:Second"), POLICY_SETTINGS)


def test_a_class_may_move_to_another_module_but_not_be_replaced(module_name):
    stored = Config(encoder="__main__:First", wrappers=[TimeLimit])
    restored = restore_user_code(stored, POLICY_SETTINGS, code={"encoder": "their_code:First"})
    assert restored.encoder.__module__ == module_name
    for code in ({"encoder": "their_code:Second"}, {"wrappers": [ClipAction]}, {"bonus": "icm"}):
        with pytest.raises(Ar4eError, match="but the run was trained with"):
            restore_user_code(stored, POLICY_SETTINGS, code=code)
