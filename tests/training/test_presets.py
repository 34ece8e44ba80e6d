import pytest

from hsganet.runtime.errors import InputError
from hsganet.training.presets import configure


def test_settings_are_read_by_the_kind_of_their_default():
    settings, recipe = configure("paper", ["k=5", "ffn=Off", "ncc=0", "mse=1", "steps=7"])
    assert settings == {"k": [5, 5, 5, 5], "ffn": False}
    assert (recipe.ncc, recipe.mse, recipe.steps, recipe.learning_rate) == (0, 1, 7, 1e-4)


@pytest.mark.parametrize(
    "text", ["k=0", "k=1,2", "ffn=maybe", "ncc=nan", "width=3", "optimizer=sgd", "steps=0", "consistency=1"]
)
def test_a_bad_setting_is_refused(text):
    with pytest.raises(InputError):
        configure("paper", [text])
