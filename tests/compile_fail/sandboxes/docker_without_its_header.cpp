// expect: #include <paddock/backends/docker.hpp>
#include <paddock/paddock.hpp>

static_assert(sizeof(paddock::Runner<paddock::Docker>) != 0);
