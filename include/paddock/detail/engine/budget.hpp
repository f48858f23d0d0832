#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/options.hpp>

namespace paddock::detail {

/// Counts what a run's model calls use, and enforces its Budget. A nested run also counts in the runs around it.
class BudgetMeter {
 public:
  BudgetMeter(const Budget& budget, Machine& machine, BudgetMeter* outer)
      : budget_(budget), machine_(machine), outer_(outer) {}

  /// Throws BudgetError if no further request may be sent.
  void check() {
    if (outer_ != nullptr) outer_->check();
    if (!budget_.tokens && !budget_.requests && !budget_.cost) return;
    machine_.read([&](const RunData& run) {
      check_limit(run.at.usage.total_tokens(), budget_.tokens, " tokens");
      check_limit(run.at.usage.requests, budget_.requests, " requests");
      check_limit(run.at.cost, budget_.cost, " in cost");
    });
    if (const auto model = machine_.apply(take_unpriced_model); model && (budget_.cost || budget_.tokens)) {
      throw BudgetError("the budget cannot be enforced: there is no usage or no price for the model '" + *model + "'");
    }
  }

  void charge(const Usage& usage, const std::string& model) {
    if (outer_ != nullptr) outer_->charge(usage, model);
    const Price* price = nullptr;
    for (const auto& [prefix, candidate] : budget_.prices) {
      if (model.starts_with(prefix)) price = &candidate;  // a longer prefix sorts later
    }
    const bool is_unpriced =
        (budget_.cost && price == nullptr) || ((budget_.cost || budget_.tokens) && usage.total_tokens() == 0);
    machine_.apply(add_usage, usage, price != nullptr ? cost_of(usage, *price) : 0,
                   is_unpriced ? std::optional(model) : std::nullopt);
  }

 private:
  template <class Used, class Limit>
  static void check_limit(Used used, std::optional<Limit> limit, std::string_view unit) {
    if (!limit || used < *limit) return;
    throw BudgetError(concat({"the run has used ", dump_json(used), " of its budget of ", dump_json(*limit), unit}));
  }

  static double cost_of(const Usage& usage, const Price& price) {
    constexpr double million = 1e6;
    constexpr double usual_write_factor = 1.25;  // what OpenAI, Anthropic and Alibaba charge
    // A gateway may count the same tokens as both written and read.
    const std::int64_t unread = std::max<std::int64_t>(usage.input_tokens - usage.cached_tokens, 0);
    const std::int64_t written = std::clamp<std::int64_t>(usage.cache_write_tokens, 0, unread);
    return (static_cast<double>(unread - written) * price.input +
            static_cast<double>(written) * price.cache_write.value_or(price.input * usual_write_factor) +
            static_cast<double>(usage.cached_tokens) * price.cached_input.value_or(price.input) +
            static_cast<double>(usage.output_tokens) * price.output) /
           million;
  }

  const Budget& budget_;
  Machine& machine_;
  BudgetMeter* outer_;
};

}  // namespace paddock::detail
