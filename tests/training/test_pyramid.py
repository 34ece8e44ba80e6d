import torch

from hsganet.training import checkpoint
from hsganet.training.network import Level
from hsganet.training.pyramid import meet_halfway


def test_the_pyramid_leaves_an_image_registered_to_itself_alone():
    torch.manual_seed(0)
    network, (image, other) = checkpoint.load(checkpoint.BUNDLED).network, torch.rand(2, 1, 1, 32, 48, 32)
    with torch.no_grad():
        assert network(image, image).abs().max() < 1e-4
        assert network(other, image).abs().max() > 0.1


def test_a_training_window_holds_the_same_field_as_the_whole_grid():
    torch.manual_seed(0)
    network = checkpoint.load(checkpoint.BUNDLED).network
    image = torch.nn.functional.interpolate(torch.rand(1, 1, 24, 4, 4), (104, 16, 16), mode="trilinear")
    with torch.no_grad():
        whole, window = (network.levels(image.roll(1, 2), image, focus)[-1] for focus in (None, (120, 16, 16)))
    assert window.origin == (40, 0, 0)
    centre = (..., slice(14, -14), slice(None), slice(None))
    error = (window.field - window.crop(whole.field))[centre].abs().mean()
    assert error < 0.02 * window.field[centre].abs().mean()


def test_two_directions_meet_halfway():
    def shift(*cells):
        return Level(torch.tensor(cells).view(1, 3, 1, 1, 1).expand(1, 3, 4, 4, 4), 8)

    torch.testing.assert_close(
        meet_halfway(shift(1.0, 0.5, 0), shift(-0.6, -0.5, 1)).field, shift(0.8, 0.5, -0.5).field
    )


def test_the_way_back_is_the_answer_to_the_swapped_pair():
    torch.manual_seed(0)
    network = checkpoint.load(checkpoint.BUNDLED).network
    a, b = torch.nn.functional.interpolate(torch.rand(2, 1, 16, 4, 4), (72, 16, 16), mode="trilinear").chunk(2)
    with torch.no_grad():
        both, swapped = network.levels(a, b, (120, 16, 16), both_ways=True), network.levels(b, a, (120, 16, 16))
    assert [level.back for level in swapped] == [None] * 3
    for level, other in zip(both[:2], swapped, strict=False):
        torch.testing.assert_close(level.back, other.field, atol=1e-3, rtol=0)
