#pragma once

#include <paddock/detail/workspace/maskers.hpp>

namespace paddock::detail {

struct Redactor : Masker {
  explicit Redactor(const ManifestSpec& manifest) : Masker(strict_masker(manifest)) {}
};

}  // namespace paddock::detail
