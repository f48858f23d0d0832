#pragma once

// For functions that run in a child of which a sanitizer knows nothing: on a borrowed stack, or without its memory.
#ifdef __clang__
#define PADDOCK_UNINSTRUMENTED __attribute__((disable_sanitizer_instrumentation))
#else
#define PADDOCK_UNINSTRUMENTED __attribute__((no_sanitize("address", "thread")))
#endif

namespace paddock::detail {

// This is clone(2) under its other name, since ThreadSanitizer mistakes a call of `clone` for a fork.
extern "C" int paddock_clone(int (*)(void*), void*, int, void*, ...) __asm__("__clone");

}  // namespace paddock::detail
