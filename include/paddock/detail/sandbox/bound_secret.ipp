#pragma once

#include <paddock/sandbox/bound_secret.hpp>

#include <paddock/detail/io/crypto.hpp>

namespace paddock {

PADDOCK_INLINE std::string BoundSecret::placeholder() const {
  // All placeholders have the same length, so that none is a prefix of another.
  return "paddock-placeholder-" + detail::sha256(name).hex().substr(0, 16);
}

}  // namespace paddock
