#pragma once

#include <paddock/sandbox/bound_secret.hpp>

#include <paddock/detail/io/crypto.hpp>

namespace paddock {

PADDOCK_INLINE std::string BoundSecret::placeholder() const {
  // All have one length, so that none is the start of another.
  return "paddock-placeholder-" + detail::sha256(name).hex().substr(0, 16);
}

}  // namespace paddock
