#pragma once

#include <array>
#include <charconv>
#include <cstddef>
#include <string_view>
#include <system_error>
#include <utility>

#include <paddock/agent/model_settings.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail::gemini {

/// What a model's name tells about it. A name without a version, such as an alias, is taken for a new model.
class ModelName {
 public:
  explicit ModelName(std::string_view name) : name_(name) {
    constexpr std::string_view lead = "gemini-";
    const std::size_t at = name.find(lead);
    if (at == std::string_view::npos) return;
    const char* const end = name.data() + name.size();
    const auto [rest, error] = std::from_chars(name.data() + at + lead.size(), end, version_.first);
    if (error == std::errc{} && rest != end && *rest == '.') std::from_chars(rest + 1, end, version_.second);
  }

  /// Such a model checks no signatures, takes a budget for thinking, and cannot mix functions with a schema or with
  /// hosted tools.
  [[nodiscard]] bool is_before_3() const { return version_ < Version{3, 0}; }

  [[nodiscard]] bool thinks() const { return version_ >= Version{2, 5} && !(is_before_3() && has("image")); }

  /// The nearest that a model before version 3 accepts. Pro cannot stop thinking.
  [[nodiscard]] int thinking_budget(ReasoningEffort effort) const {
    const int least = has("pro") ? 128 : 0;
    const int most = has("pro") ? 32'768 : 24'576;
    return std::array{least, 512, 1024, 8192, 24'576, most, most}.at(static_cast<std::size_t>(effort));
  }

  /// The nearest that a later model accepts. None of them can stop thinking.
  [[nodiscard]] std::string_view thinking_level(ReasoningEffort effort) const {
    const bool has_minimal = has("flash") && version_ < Version{3, 7};
    const bool has_medium = !has("pro") || version_ > Version{3, 0};
    if (effort < ReasoningEffort::low && has_minimal) return "MINIMAL";
    if (effort <= ReasoningEffort::low) return "LOW";
    return effort == ReasoningEffort::medium && has_medium ? "MEDIUM" : "HIGH";
  }

 private:
  using Version = std::pair<int, int>;

  [[nodiscard]] bool has(std::string_view word) const { return ascii::contains(name_, word); }

  std::string_view name_;
  Version version_{1000, 0};
};

}  // namespace paddock::detail::gemini
