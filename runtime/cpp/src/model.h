#pragma once

#include <mutex>

#include "network.h"

struct hsg_model {
    std::string path;
    int threads;
    std::unique_ptr<hsg::library::Network> network;
    std::mutex turn;
};
