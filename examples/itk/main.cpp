// Reads two images with ITK, registers them, and has ITK resample the moving one through the transform.
#include <itkImageFileReader.h>
#include <itkImageFileWriter.h>
#include <itkResampleImageFilter.h>

#include <iostream>

#include "hsganet_itk.h"

namespace {

using Image = itk::Image<float, 3>;

Image::Pointer read(const char* path) {
    const auto reader = itk::ImageFileReader<Image>::New();
    reader->SetFileName(path);
    reader->Update();
    return reader->GetOutput();
}

template <class AnyImage>
void write(const AnyImage* image, const char* path) {
    const auto writer = itk::ImageFileWriter<AnyImage>::New();
    writer->SetInput(image);
    writer->SetFileName(path);
    writer->Update();
}

}  // namespace

int main(int argc, char** argv) {
    if (argc != 4 && argc != 5) {
        std::cerr << "usage: register_itk MOVING FIXED WARPED [FIELD]\n";
        return 2;
    }
    try {
        const Image::Pointer moving = read(argv[1]), fixed = read(argv[2]);
        const FieldTransform::Pointer transform = register_images(hsganet::Model(), *moving, *fixed);

        const auto resample = itk::ResampleImageFilter<Image, Image>::New();
        resample->SetInput(moving);
        resample->SetOutputParametersFromImage(fixed);
        resample->SetTransform(transform);
        write(resample->GetOutput(), argv[3]);
        if (argc == 5) write(transform->GetDisplacementField(), argv[4]);
        return 0;
    } catch (const hsganet::Error& error) {
        std::cerr << error.what() << '\n';
        return error.status() == HSG_FAILED_VERDICT ? 3 : 2;
    } catch (const itk::ExceptionObject& error) {
        std::cerr << error.GetDescription() << '\n';
        return 2;
    }
}
