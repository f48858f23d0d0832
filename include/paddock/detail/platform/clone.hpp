#pragma once

// For functions that run in a child of which sanitizers and profilers know nothing: on a borrowed stack, or without
// their memory.
#ifdef __clang__
#define PADDOCK_UNINSTRUMENTED \
  __attribute__((disable_sanitizer_instrumentation, no_instrument_function, no_profile_instrument_function))
#else
#define PADDOCK_UNINSTRUMENTED \
  __attribute__((no_sanitize("address", "thread"), no_instrument_function, no_profile_instrument_function))
#endif

namespace paddock::detail {

// This is clone(2) under its other name, since ThreadSanitizer mistakes a call of `clone` for a fork.
extern "C" int paddock_clone(int (*)(void*), void*, int, void*, ...) __asm__("__clone");

}  // namespace paddock::detail
