"""The operators of the domain `hsg` as ONNX functions of standard operators, for tensors of any shape."""

import onnx
import onnx.parser

DOMAIN, OPSET = "hsg", 20

_HEADER = f'<domain: "{DOMAIN}", opset_import: ["": {OPSET}]>'


def doublings(length: int, k: int) -> int:
    """How often a window must double to cover every k-th voxel of an axis."""
    return (-(-length // k) - 1).bit_length()


def max_relative(depths: list[int]) -> onnx.FunctionProto:
    """Algorithm 1 up to its convolution, for calls that need at most `depths` doublings along the three axes.

    The max over m of x - roll(x, m k) is x less the min of the rolls, and a window that doubles finds that minimum
    in log2 passes. A window that already covers its axis rolls by zero. The work is done with channels last, as the
    convolutions on either side hold them, so that a roll copies whole runs and the transposes cost nothing.
    """
    lines, least = [], []
    for a, depth in enumerate(depths, start=2):
        lines.append(f"""
            sides{a} = Shape<start = {a}, end = {a + 1}>(own)
            n{a} = Squeeze(sides{a})
            twice{a} = Add(n{a}, n{a})
            index{a} = Range(n{a}, twice{a}, one)
            last{a} = Sub(n{a}, one)
            more{a}_0 = Div(last{a}, spacing)""")
        window = "own"
        for i in range(depth):
            lines.append(f"""
                covered{a}_{i} = Constant<value_int = {2**i}>()
                step{a}_{i} = Min(covered{a}_{i}, more{a}_{i})
                more{a}_{i + 1} = Sub(more{a}_{i}, step{a}_{i})
                shift{a}_{i} = Mul(step{a}_{i}, spacing)
                shifted{a}_{i} = Sub(index{a}, shift{a}_{i})
                source{a}_{i} = Mod(shifted{a}_{i}, n{a})
                rolled{a}_{i} = Gather<axis = {a}>({window}, source{a}_{i})
                window{a}_{i} = Min({window}, rolled{a}_{i})""")
            window = f"window{a}_{i}"
        least.append(window)
    return onnx.parser.parse_function(f"""{_HEADER}
        MaxRelative<k>(x) => (y) {{
            spacing = Constant<value_int: int = @k>()
            one = Constant<value_int = 1>()
            front = Constant<value_ints = [0]>()
            channels_last = Transpose<perm = [0, 2, 3, 4, 1]>(x)
            # A sixth axis stops OpenVINO from taking these for images, and reordering them around each step.
            own = Unsqueeze(channels_last, front)
            {"".join(lines)}
            least = Min({", ".join(least)})
            difference = Sub(own, least)
            squeezed = Squeeze(difference, front)
            relative = Transpose<perm = [0, 4, 1, 2, 3]>(squeezed)
            y = Concat<axis = 1>(x, relative)
        }}""")


def warp() -> onnx.FunctionProto:
    """Trilinear sampling at p + displacement(p), for each voxel p of the displacement, clamped at the border.

    OpenVINO and most TensorRT versions have no 5-D GridSample. So the volume is viewed as an image of X * Y rows,
    sampled bilinearly in the slices on either side of the point, and the two samples are blended.
    """
    sizes = "".join(
        f"""
        sides_{a} = Shape<start = {axis}, end = {axis + 1}>(volume)
        count_{a} = Squeeze(sides_{a})
        n_{a} = Cast<to = 1>(count_{a})
        points_{a} = Shape<start = {axis}, end = {axis + 1}>(displacement)
        point_count_{a} = Squeeze(points_{a})
        end_{a} = Cast<to = 1>(point_count_{a})
        range_{a} = Range(zero, end_{a}, one)"""
        for axis, a in enumerate("xyz", start=2)
    )
    return onnx.parser.parse_function(f"""{_HEADER}
        Warp(volume, displacement) => (warped) {{
            zero = Constant<value_float = 0.0>()
            one = Constant<value_float = 1.0>()
            two = Constant<value_float = 2.0>()
            keep = Constant<value_ints = [0]>()
            column = Constant<value_ints = [-1, 1]>()
            {sizes}
            plane = Concat<axis = 0>(points_x, points_y)
            column_x = Reshape(range_x, column)
            plane_x = Expand(column_x, plane)
            plane_y = Expand(range_y, plane)
            index_x = Reshape(plane_x, column)
            index_y = Reshape(plane_y, column)

            sides_rows = Mul(sides_x, sides_y)
            image_shape = Concat<axis = 0>(keep, keep, sides_rows, sides_z)
            image = Reshape(volume, image_shape)
            point_rows = Mul(points_x, points_y)
            offsets_shape = Concat<axis = 0>(keep, keep, point_rows, points_z)
            offsets = Reshape(displacement, offsets_shape)
            d_x, d_y, d_z = Split<axis = 1, num_outputs = 3>(offsets)
            x = Add(d_x, index_x)
            y = Add(d_y, index_y)
            z = Add(d_z, range_z)

            last_x = Sub(n_x, one)
            last_y = Sub(n_y, one)
            last_z = Sub(n_z, one)
            inside_x = Clip(x, zero, last_x)
            inside_y = Clip(y, zero, last_y)
            inside_z = Clip(z, zero, last_z)
            slice = Floor(inside_x)
            fraction = Sub(inside_x, slice)
            first_row = Mul(slice, n_y)
            row = Add(first_row, inside_y)

            # GridSample wants (2 i + 1) / n - 1. It clamps the row past the last slice, whose weight is zero.
            rows = Mul(n_x, n_y)
            {_normalised("u", "inside_z", "n_z")}
            {_normalised("v", "row", "rows")}
            slice_height = Div(two, n_x)
            v_next = Add(v, slice_height)

            # Joining planes and transposing them is several times faster than joining along the last axis.
            planes = Concat<axis = 1>(u, v)
            planes_next = Concat<axis = 1>(u, v_next)
            grid = Transpose<perm = [0, 2, 3, 1]>(planes)
            grid_next = Transpose<perm = [0, 2, 3, 1]>(planes_next)
            here = GridSample<mode = "linear", padding_mode = "border", align_corners = 0>(image, grid)
            next = GridSample<mode = "linear", padding_mode = "border", align_corners = 0>(image, grid_next)

            change = Sub(next, here)
            part = Mul(change, fraction)
            blend = Add(here, part)
            shape = Concat<axis = 0>(keep, keep, points_x, points_y, points_z)
            warped = Reshape(blend, shape)
        }}""")


def _normalised(name: str, index: str, count: str) -> str:
    return f"""
        {name}_scale = Div(two, {count})
        {name}_half = Div(one, {count})
        {name}_offset = Sub({name}_half, one)
        {name}_scaled = Mul({index}, {name}_scale)
        {name} = Add({name}_scaled, {name}_offset)"""


def instance_norm() -> onnx.FunctionProto:
    """InstanceNormalization, with its means taken one axis at a time.

    OpenVINO's own adds up a whole channel in one FP32 sum. Over millions of voxels, most of them the same background,
    that drifts far enough to fail parity. Means and a sum alternate so that it doesn't merge the three again.
    """

    def mean(name: str, of: str) -> str:
        return f"""
            {name}_z = ReduceMean({of}, axis_z)
            {name}_y = ReduceSum({name}_z, axis_y)
            {name}_x = ReduceMean({name}_y, axis_x)
            {name} = Div({name}_x, n_y)"""

    return onnx.parser.parse_function(f"""{_HEADER}
        InstanceNorm<epsilon>(x, scale, bias) => (y) {{
            axis_x = Constant<value_ints = [2]>()
            axis_y = Constant<value_ints = [3]>()
            axis_z = Constant<value_ints = [4]>()
            sides_y = Shape<start = 3, end = 4>(x)
            count_y = Squeeze(sides_y)
            n_y = Cast<to = 1>(count_y)
            {mean("mean", "x")}
            centred = Sub(x, mean)
            squared = Mul(centred, centred)
            {mean("variance", "squared")}
            floor = Constant<value_float: float = @epsilon>()
            floored = Add(variance, floor)
            deviation = Sqrt(floored)
            by_channel = Constant<value_ints = [1, -1, 1, 1, 1]>()
            scales = Reshape(scale, by_channel)
            biases = Reshape(bias, by_channel)
            gain = Div(scales, deviation)
            scaled_mean = Mul(mean, gain)
            offset = Sub(biases, scaled_mean)
            scaled = Mul(x, gain)
            y = Add(scaled, offset)
        }}""")
