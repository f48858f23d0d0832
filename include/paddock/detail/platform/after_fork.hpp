#pragma once

#include <pthread.h>

namespace paddock::detail {

/// Has `handler` called in the child of every later `fork`. It may use only async-signal-safe functions.
inline void call_in_forked_children(void (*handler)()) { ::pthread_atfork(nullptr, nullptr, handler); }

}  // namespace paddock::detail
