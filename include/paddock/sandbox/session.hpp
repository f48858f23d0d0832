#pragma once

// Session, a live sandbox. The class and the contracts of its members are in this header:
#include <paddock/detail/sandbox/session_class.hpp>

#ifndef PADDOCK_COMPILED
#include <paddock/detail/session/session.ipp>
#endif
