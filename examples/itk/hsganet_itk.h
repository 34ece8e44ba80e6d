// ITK images in, an ITK transform out. Copy this file into your own project.
#pragma once

#include <itkDisplacementFieldTransform.h>
#include <itkImage.h>

#include <hsganet/hsganet.hpp>

using FieldTransform = itk::DisplacementFieldTransform<double, 3>;

// A view of the voxels that an image holds in memory. Nothing is copied.
template <class Pixel>
hsg_volume view_of(const itk::Image<Pixel, 3>& image) {
    const auto region = image.GetBufferedRegion();
    itk::Point<double, 3> first;
    image.TransformIndexToPhysicalPoint(region.GetIndex(), first);
    hsganet::Shape shape;
    hsganet::Matrix to_world{};
    for (unsigned row = 0; row < 3; ++row) {
        shape[row] = region.GetSize(row);
        for (unsigned axis = 0; axis < 3; ++axis)
            to_world[4 * row + axis] = image.GetDirection()(row, axis) * image.GetSpacing()[axis];
        to_world[4 * row + 3] = first[row];
    }
    to_world[15] = 1;
    return hsganet::volume(image.GetBufferPointer(), shape, to_world, HSG_LPS);
}

// Maps fixed points to moving points, as itk::ResampleImageFilter expects. A failed verdict is thrown.
template <class MovingPixel, class FixedPixel>
FieldTransform::Pointer register_images(const hsganet::Model& model, const itk::Image<MovingPixel, 3>& moving,
                                        const itk::Image<FixedPixel, 3>& fixed) {
    const hsganet::Registration result = model.register_pair(view_of(moving), view_of(fixed));
    if (!result.passed()) throw hsganet::Error(HSG_FAILED_VERDICT, hsg_last_error());

    const auto field = FieldTransform::DisplacementFieldType::New();
    field->CopyInformation(&fixed);
    field->SetRegions(fixed.GetBufferedRegion());
    field->Allocate();
    // Already in LPS and in ITK's voxel order; ITK's pipelines want doubles, with a voxel's components together.
    const auto* components = static_cast<const float*>(result.field().volume.data);
    const int64_t count = result.field().component_stride;
    for (int64_t voxel = 0; voxel < count; ++voxel)
        for (unsigned c = 0; c < 3; ++c) field->GetBufferPointer()[voxel][c] = components[c * count + voxel];

    const auto transform = FieldTransform::New();
    transform->SetDisplacementField(field);
    return transform;
}
