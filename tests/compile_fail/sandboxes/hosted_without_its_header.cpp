// expect: a hosted backend needs its own header
#include <paddock/paddock.hpp>

static_assert(sizeof(paddock::Runner<paddock::E2B>) != 0);
