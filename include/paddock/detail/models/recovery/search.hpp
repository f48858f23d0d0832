#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/models/recovery/parts.hpp>
#include <paddock/detail/models/recovery/trials.hpp>

namespace paddock::detail::recovery {

/// Looks for the least changes with which the server accepts a request that it has refused. The error's text decides
/// only what is tried first.
///
/// 1. It sends the real request with one likely change. A refused request costs nothing, and an accepted one is the
///    answer.
/// 2. It probes with every part removed. If even that is refused, no part is to blame.
/// 3. It searches by halves for a part that is refused on its own, and takes that part's mildest step that passes.
/// 4. If parts are refused only together, as when they are too large or too many, it removes the fewest, largest first.
class Search {
 public:
  Search(Trials& trials, std::vector<Part> parts, Changes known, bool has_token_limit)
      : trials_(trials),
        parts_(std::move(parts)),
        found_(std::move(known)),
        error_(text_of(fault_)),
        has_token_limit_(has_token_limit) {}

  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }

  /// Returns whether a request was accepted.
  bool run() {
    if (is_failed_call(fault_)) return trials_.ask_again(found_);
    if (!trials_.may_probe()) return guess(blind_guesses, Suspicion::none) || leave_out_hosted_tools();
    // A 403 is most often about the key, and a 500 may end of itself, so neither is put down to a part by chance.
    const Suspicion weakest = fault_.status == 403 || fault_.status >= 500 ? Suspicion::hinted : Suspicion::recent;
    if (guess(first_guesses, weakest)) return true;
    if (!is_worth_probing() || !accepts_bare_request()) return false;
    is_confirmed_ = true;
    if (trials_.ask_again(with_images_settled(found_))) return true;
    if (fault_.status < 500 && guess(later_guesses, Suspicion::recent)) return true;

    const auto is_setting = [](const Part& part) { return part.type == Part::Type::setting; };
    if (isolate_all(select(is_setting), select(&Part::is_content)) || isolate_all(select(&Part::is_content), {})) {
      return true;
    }
    return trials_.ask_again(with_images_settled(found_)) || leave_out_hosted_tools() || shrink();
  }

 private:
  using Parts = std::vector<Part*>;
  using PartSpan = std::span<Part* const>;

  static constexpr int first_guesses = 3;  // few, since the key may be wrong
  static constexpr int later_guesses = 4;
  static constexpr int blind_guesses = 8;
  static constexpr int same_faults = 3;             // after this many, parts like them are taken to have the fault too
  static constexpr std::size_t headroom_ratio = 5;  // a request that is too large loses at least a fifth
  static constexpr std::ptrdiff_t few_attachments = 4;

  template <class Predicate>
  [[nodiscard]] Parts select(const Predicate& predicate) {
    Parts selected;
    for (Part& part : parts_) {
      if (!part.is_settled && std::invoke(predicate, part)) selected.push_back(&part);
    }
    return selected;
  }

  /// Among equal suspects, substitutes come first, since they lose nothing. Content follows from the newest on.
  [[nodiscard]] Parts by_suspicion(const Parts& parts) const {
    std::map<std::tuple<Suspicion, int, std::ptrdiff_t>, Part*> sorted;
    for (Part* part : parts) {
      const int rank = part->type == Part::Type::substitute ? 0 : part->is_setting() ? 2 : 1;
      const std::ptrdiff_t index = part - parts_.data();
      sorted.emplace(std::tuple(suspicion_of(*part, error_), rank, part->is_setting() ? index : -index), part);
    }
    Parts ordered;
    ordered.reserve(sorted.size());
    for (const auto& entry : sorted) ordered.push_back(entry.second);
    return ordered;
  }

  static Changes without(Changes changes, PartSpan parts) {
    for (const Part* part : parts) {
      if (!part->is_settled) changes.insert(part->steps.back());
    }
    return changes;
  }

  [[nodiscard]] bool is_too_large() const { return fault_.status == 413; }

  bool ask(const Changes& changes) {
    return !trials_.was_refused(changes) && trials_.ask(with_images_settled(changes));
  }

  /// A server may refuse once by chance, and the next change would then be kept for nothing. So the request is first
  /// repeated as it is, which costs nothing if it is refused again.
  bool passes_unchanged() { return !std::exchange(is_confirmed_, true) && trials_.ask_again(found_); }

  /// Whether a step needs more evidence than one refusal. A tool's name may be a word that any error holds.
  [[nodiscard]] bool needs_confirming(const Part& part, const Change& step) const {
    if (is_too_large() || step.kind == Kind::tool_schema) return false;
    return step.kind == Kind::tool || suspicion_of(part, error_) > Suspicion::hinted;
  }

  /// If `changes` leave out an image, and the model may take none, this tests that. Then they leave out all.
  Changes with_images_settled(Changes changes) {
    const auto is_left_out = [&](const Part& part) { return part.is_image && changes.contains(part.steps.back()); };
    const auto is_attachment = [](const Change& change) { return change.kind == Kind::attachment; };
    const bool is_likely = fault_.status == 404 || std::ranges::count_if(changes, is_attachment) > 1 ||
                           holds_any(error_, "not support|n't support|only support|variant|modal|vision|text-only");
    if (!is_likely || std::ranges::none_of(parts_, is_left_out) || !trials_.refuses_all_images(changes)) return changes;
    for (const Part& part : parts_) {
      if (part.is_image) changes.erase(part.steps.back());
    }
    return with(std::move(changes), {Kind::images});
  }

  void settle(Part& part, const Change& step) {
    part.is_settled = true;
    found_.insert(step);
    const bool loses_little = step.kind == Kind::tool_schema || step.kind == Kind::plain_schema ||
                              step.kind == Kind::reasoning || step.kind == Kind::call;
    if (!loses_little || ++faults_[step.kind] != same_faults) return;
    for (const Part& other : parts_) {
      const Change* same = other.is_settled ? nullptr : other.step(step.kind);
      if (same != nullptr && (step.kind != Kind::tool_schema || other.is_suspect)) found_.insert(*same);
    }
  }

  // Guesses.

  /// The steps of the parts that are at least as suspect as `weakest`: for each degree, all first steps, and so on.
  [[nodiscard]] std::vector<std::pair<Part*, Change>> guesses(Suspicion weakest) {
    std::multimap<std::pair<Suspicion, std::size_t>, std::pair<Part*, Change>> sorted;
    for (Part* part : by_suspicion(select([](const Part&) { return true; }))) {
      const Suspicion suspicion = suspicion_of(*part, error_);
      for (std::size_t i = 0; i < part->steps.size() && suspicion <= weakest; ++i) {
        if (suspicion == Suspicion::named || is_fair_guess(*part, part->steps[i])) {
          sorted.emplace(std::pair(suspicion, i), std::pair(part, part->steps[i]));
        }
      }
    }
    std::vector<std::pair<Part*, Change>> ordered;
    ordered.reserve(sorted.size() + 1);
    if (const Parts all = is_too_large() ? largest_first() : Parts();
        !all.empty() && all.front()->type != Part::Type::tool && all.front()->bytes * headroom_ratio >= bytes_of(all)) {
      const Change& step = step_or_removal(*all.front(), Kind::long_result);
      if (step.kind == Kind::long_result || step.kind == Kind::attachment) ordered.emplace_back(all.front(), step);
    }
    for (auto& entry : sorted) ordered.push_back(std::move(entry.second));
    return ordered;
  }

  /// Taking anything out may get a request under a limit, though that part was not to blame. So where a probe can
  /// tell, a part that the error does not name is not removed on a guess.
  [[nodiscard]] bool is_fair_guess(const Part& part, const Change& step) const {
    if (part.type == Part::Type::tool) return step.kind == Kind::tool_schema && part.is_suspect;
    if (!trials_.may_probe()) return part.type != Part::Type::hosted_tool && step.kind != Kind::hidden_tool;
    if (is_too_large()) return false;
    if (part.type != Part::Type::attachment) return step.kind <= Kind::call;
    return std::ranges::count(parts_, Part::Type::attachment, &Part::type) <= few_attachments;
  }

  bool guess(int budget, Suspicion weakest) {
    for (int left = budget; const auto& [part, step] : guesses(weakest)) {
      if (trials_.was_refused(with_images_settled(with(found_, step)))) continue;
      if ((needs_confirming(*part, step) && passes_unchanged()) || ask(with(found_, step))) return true;
      if (has_moved_on(*part)) {
        settle(*part, step);
        error_ = text_of(trials_.latest_fault());
        return ask(found_) || guess(budget, weakest);
      }
      if (--left == 0) break;
    }
    return false;
  }

  /// Whether the server named this part, and now names another in its place: the request has a second fault.
  [[nodiscard]] bool has_moved_on(const Part& changed) const {
    const std::string now = text_of(trials_.latest_fault());
    const auto is_newly_named = [&](const Part& part) {
      return suspicion_of(part, now) <= Suspicion::hinted && suspicion_of(part, error_) > Suspicion::hinted;
    };
    return suspicion_of(changed, error_) == Suspicion::named && suspicion_of(changed, now) != Suspicion::named &&
           std::ranges::any_of(parts_, is_newly_named);
  }

  bool leave_out_hosted_tools() {
    const Parts hosted = select([](const Part& part) { return part.type == Part::Type::hosted_tool; });
    if (hosted.empty()) return false;
    const auto passes_without = [&](PartSpan parts) {
      Changes named = found_;
      for (const Part* part : parts) named.insert(part->steps.front());
      return ask(named) || ask(without(found_, parts));
    };
    return passes_unchanged() ||
           std::ranges::any_of(hosted, [&](Part* const& part) { return passes_without({&part, 1}); }) ||
           passes_without(hosted);
  }

  // Probes.

  /// Every streamed Chat Completions request has `stream_options`. A server that refuses that field says so.
  [[nodiscard]] bool is_worth_probing() const {
    return std::ranges::any_of(parts_, [](const Part& part) {
      return part.type != Part::Type::substitute && part.steps.back().subject != "stream_options";
    });
  }

  bool accepts_bare_request() {
    const Changes bare = without(found_, select([](const Part& part) { return part.type != Part::Type::substitute; }));
    if (trials_.was_refused(bare)) return false;
    if (trials_.probe(bare)) return true;
    const bool may_be_cap = has_token_limit_ || text_of(trials_.latest_fault()) != error_;
    if (may_be_cap && trials_.stop_capping() && trials_.probe(bare)) return true;
    // Of the substitutes, only this one matters to a request without content.
    const Change no_reasoning{Kind::setting, "reasoning_with_tools"};
    const Parts offered = select([&](const Part& part) { return part.steps.back() == no_reasoning; });
    if (offered.empty() || fault_.status >= 500 || !trials_.probe(with(bare, no_reasoning))) return false;
    settle(*offered.front(), no_reasoning);
    return true;
  }

  /// Settles each of `candidates` that is refused on its own, until the real request is accepted. Each probe holds
  /// only the half that it tests, so the accepted ones together cost about as much as one request.
  bool isolate_all(const Parts& candidates, const Parts& absent) {
    const Parts all = by_suspicion(candidates);
    const auto keeping = [&](std::size_t begin, std::size_t end) {
      return without(without(without(found_, absent), PartSpan(all).first(begin)), PartSpan(all).subspan(end));
    };
    const auto is_suspect = [&](const Part* part) { return suspicion_of(*part, error_) != Suspicion::none; };
    const auto suspects = static_cast<std::size_t>(std::ranges::count_if(all, is_suspect));
    for (std::size_t begin = 0; begin < all.size(); ++begin) {
      std::size_t end = all.size();
      // Without the absent parts, the rest may well be accepted.
      bool is_refused = !absent.empty() && !trials_.probe(keeping(begin, end));
      if (!absent.empty() && !is_refused) return false;
      while (end - begin > 1) {
        const std::size_t half = begin + (end - begin) / 2;
        const std::size_t middle = begin < suspects ? std::min(suspects, half) : half;
        is_refused = !trials_.probe(keeping(begin, middle));
        (is_refused ? end : begin) = middle;
      }
      if (!is_refused && trials_.probe(keeping(begin, end))) return false;
      Part& part = *all[begin];
      const auto passes = [&](const Change& step) { return trials_.probe(with(keeping(begin, end), step)); };
      settle(part, *std::find_if(part.steps.begin(), part.steps.end() - 1, passes));
      if (ask(found_)) return true;
    }
    return false;
  }

  // Parts that are refused only together.

  static std::size_t bytes_of(PartSpan parts) {
    return std::accumulate(parts.begin(), parts.end(), std::size_t{0},
                           [](std::size_t sum, const Part* part) { return sum + part->bytes; });
  }

  /// Of parts of about one size, the oldest comes first. Tools go from the last on, since an agent's own come first.
  [[nodiscard]] Parts largest_first() {
    Parts parts = select([](const Part& part) { return part.is_content() && part.type != Part::Type::tool; });
    const Parts tools = select([](const Part& part) { return part.type == Part::Type::tool; });
    parts.insert(parts.end(), tools.rbegin(), tools.rend());
    const std::size_t tool_bytes = bytes_of(tools) / std::max<std::size_t>(tools.size(), 1);
    std::multimap<std::size_t, Part*, std::greater<>> by_size;
    for (Part* part : parts)
      by_size.emplace(std::bit_width(part->type == Part::Type::tool ? tool_bytes : part->bytes), part);
    std::ranges::transform(by_size, parts.begin(), [](const auto& entry) { return entry.second; });
    return parts;
  }

  static const Change& step_or_removal(const Part& part, Kind wanted) {
    for (const Kind kind : {wanted, Kind::result, Kind::tool}) {
      if (const Change* step = part.step(kind); step != nullptr && wanted != Kind::item) return *step;
    }
    return part.steps.back();
  }

  bool ask_without(PartSpan parts) {
    const auto passes = [&](Kind kind) {
      Changes changes = found_;
      for (const Part* part : parts) changes.insert(step_or_removal(*part, kind));
      return ask(changes);
    };
    return (!is_too_large() && passes(Kind::call)) || passes(Kind::long_result) || passes(Kind::result) ||
           passes(Kind::item);
  }

  bool shrink() {
    const Parts all = largest_first();
    if (all.empty() || trials_.probe(found_)) return false;
    const auto first = [&](std::size_t count) { return PartSpan(all).first(count); };
    std::size_t count = all.size();
    for (std::size_t too_few = 0; count - too_few > 1;) {
      const std::size_t middle = std::midpoint(too_few, count);
      (trials_.probe(without(found_, first(middle))) ? count : too_few) = middle;
    }
    Parts removed(all.begin(), all.begin() + static_cast<std::ptrdiff_t>(count));
    if (is_too_large()) {
      // With no room to grow, the next turn would be refused again.
      const std::size_t wanted = bytes_of(all) / headroom_ratio;
      std::size_t freed = bytes_of(removed);
      for (Part* part : PartSpan(all).subspan(count)) {
        if (freed >= wanted || part->type != Part::Type::item || part->is_suspect) continue;
        freed += part->bytes;
        removed.push_back(part);
      }
      return ask_without(removed);
    }
    // The last one is needed. Those before it may be there only because they are larger.
    Parts alike = removed;
    std::erase_if(alike, [&](const Part* part) { return part->type != removed.back()->type; });
    return ask_without(PartSpan(removed).last(1)) || ask_without(alike) || ask_without(removed);
  }

  Trials& trials_;
  const ServerFault& fault_ = trials_.original().fault;
  std::vector<Part> parts_;
  Changes found_;  // those that the request had, and those of the settled parts
  std::string error_;
  bool has_token_limit_;
  bool is_confirmed_ = false;  // the request has been repeated as it is
  std::map<Kind, int> faults_;
};

}  // namespace paddock::detail::recovery
