// A second unit that includes the whole library: a definition that is not inline fails the link.
#include <paddock/paddock.hpp>
