import pytest
import torch

from hsganet.runtime.errors import InputError
from hsganet.training import checkpoint


@pytest.mark.parametrize("damage", [b"", b"not a checkpoint", "cut", "foreign", "newer", "code", "zeroed"])
def test_a_file_that_is_no_checkpoint_is_refused_by_name(tmp_path, damage):
    path = tmp_path / "model.pt"
    if damage == "cut":
        path.write_bytes(checkpoint.BUNDLED.read_bytes()[:100_000])
    elif damage == "zeroed":
        content = checkpoint.BUNDLED.read_bytes()
        path.write_bytes(content[:1_000_000] + bytes(4096) + content[1_004_096:])
    elif damage == "newer":
        torch.save(torch.load(checkpoint.BUNDLED, weights_only=True) | {"format_version": 99}, path)
    elif isinstance(damage, str):
        torch.save(torch.nn.Linear(1, 1) if damage == "code" else {"weights": torch.ones(1)}, path)
    else:
        path.write_bytes(damage)
    with pytest.raises(InputError, match=r"model\.pt"):
        checkpoint.load(path)
