// Reads what benchmarks/embedded.py's write_raw wrote: a header, then voxels with the first index fastest.
#pragma once

#include <cstdio>

#include <hsganet/hsganet.hpp>

struct RawVolume {
    std::vector<char> voxels;
    hsg_volume view;

    explicit RawVolume(const std::string& path) {
        struct {
            int64_t type, space, bytes, shape[3];
            double to_world[16];
        } header;
        const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
        if (!file || std::fread(&header, sizeof header, 1, file.get()) != 1)
            throw std::runtime_error(path + ": can't be read");
        voxels.resize(size_t(header.bytes));
        if (std::fread(voxels.data(), voxels.size(), 1, file.get()) != 1)
            throw std::runtime_error(path + ": is cut short");
        view =
            hsg_dense_volume(voxels.data(), int32_t(header.type), header.shape, header.to_world, int32_t(header.space));
    }
    RawVolume(const RawVolume&) = delete;
};
