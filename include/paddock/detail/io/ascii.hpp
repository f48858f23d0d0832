#pragma once

#include <paddock/detail/core/ascii.hpp>
