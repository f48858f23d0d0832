#pragma once

#include <memory>
#include <string>
#include <string_view>

#include <paddock/core/item.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/engine/setup.hpp>
#include <paddock/run/data.hpp>

namespace paddock::detail {

/// Masks text once, where it enters a run. Requests, journals, traces and events are all made from what has entered.
class RunMasker {
 public:
  /// `outer` is that of the run which this one is nested in, or null.
  PADDOCK_INLINE RunMasker(const RunSetup& setup, const RunData& run, const RunMasker* outer);

  /// What is known from the start. The live secrets are asked for at each use, since a tool may make one.
  [[nodiscard]] const std::shared_ptr<const Masker>& fixed() const { return fixed_; }

  [[nodiscard]] PADDOCK_INLINE std::string operator()(std::string text) const;

  /// Masks a message or a result. A call stays as it is, since it must do what the model wrote.
  PADDOCK_INLINE void mask(Item& item) const;

  /// `text`, masked. It is searched only when it has changed. For one thread at a time.
  [[nodiscard]] PADDOCK_INLINE std::string_view instructions(const std::string& text);

  [[nodiscard]] PADDOCK_INLINE bool finds(std::string_view text) const;

 private:
  std::shared_ptr<const Masker> fixed_;
  std::string given_instructions_;
  std::string masked_instructions_;
};

/// A transition of the machine. It masks what the caller has added since the run last stopped: input, and the messages
/// of decisions.
PADDOCK_INLINE void mask_input(RunData& run, const RunMasker& masker);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/run_masker.ipp>
#endif
