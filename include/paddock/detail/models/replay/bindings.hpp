#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/models/replay/cursor.hpp>
#include <paddock/detail/models/replay/normalizer.hpp>
#include <paddock/detail/models/replay/substitutions.hpp>

namespace paddock::detail::replay {

/// Knows the present value for each recorded one, so that a replayed call names this run's session, file or commit.
class Bindings {
 public:
  /// Pairs the values of two texts that match. A later pairing replaces an earlier one.
  void bind(std::span<const Value> recorded, std::span<const Value> present) {
    if (recorded.empty()) return;
    std::map<Value::Kind, std::vector<const Value*>> before;
    std::map<Value::Kind, std::vector<const Value*>> now;
    for (const Value& value : recorded) before[value.kind].push_back(&value);
    for (const Value& value : present) now[value.kind].push_back(&value);
    for (const auto& [kind, values] : before) {
      const auto& others = now[kind];
      if (values.size() != others.size()) continue;  // one of the texts was cut elsewhere
      for (std::size_t i = 0; i < values.size(); ++i) bind(kind, values[i]->text, others[i]->text);
    }
  }

  /// Dates change only in a call, so that an answer is the same on any day.
  [[nodiscard]] std::string to_present(std::string_view text, bool is_call) const {
    return rewrite(text, [&](Cursor& c) -> Replacement {
      const std::size_t start = c.at;
      // A session's id is a mere number, so it is replaced only after its label.
      if (take_session_label(c)) {
        const std::string label(c.since(start));
        if (const Replacement id = sessions_.take(c)) return label + *id;
        c.at = start;
      }
      if (Replacement value = values_.take(c)) return value;
      return is_call ? dates_.take(c) : std::nullopt;
    });
  }

  [[nodiscard]] const Substitutions& to_recorded() const { return reversed_; }

 private:
  void bind(Value::Kind kind, const std::string& recorded, const std::string& present) {
    constexpr std::size_t least_bytes = 4;  // a shorter value would be found by chance
    constexpr std::size_t shortest_commit = 7;
    constexpr std::size_t longest_short_commit = 12;
    if (recorded.size() < least_bytes) return;
    if (kind == Value::Kind::session) return sessions_.set(recorded, present);
    if (kind == Value::Kind::date) return dates_.set(recorded, present);
    // A folder with a name in the recording is restored by that name.
    if (kind == Value::Kind::folder && recorded.ends_with('>')) return;
    values_.set(recorded, present);
    if (present.size() >= least_bytes && kind != Value::Kind::folder) reversed_.set(present, recorded);
    if (kind != Value::Kind::commit) return;
    const std::size_t longest = std::min({recorded.size(), present.size(), longest_short_commit});
    for (std::size_t size = shortest_commit; size <= longest; ++size) {
      values_.set(recorded.substr(0, size), present.substr(0, size));
      reversed_.set(present.substr(0, size), recorded.substr(0, size));
    }
  }

  Substitutions sessions_;
  Substitutions dates_;
  Substitutions values_;
  Substitutions reversed_;
};

}  // namespace paddock::detail::replay
