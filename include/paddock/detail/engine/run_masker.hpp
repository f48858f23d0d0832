#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/item.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/engine/sandbox_lease.hpp>
#include <paddock/detail/engine/setup.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail {

/// Masks text once, where it enters a run. Requests, journals, traces and events are all made from what has entered.
class RunMasker {
 public:
  /// For text that enters a run whose manifest is not known.
  RunMasker() : fixed_(environment_masker()) {}

  /// `outer` is that of the run which this one is nested in, or null.
  RunMasker(const RunSetup& setup, const RunData& run, const RunMasker* outer)
      : fixed_(outer != nullptr ? outer->fixed_ : environment_masker()) {
    Masker all;
    const auto add = [&](const auto& manifest) {
      if (manifest) all.add(manifest_masker(*manifest));
    };
    const SandboxOptions& options = setup.options.sandbox;
    add(options.manifest);
    add(setup.host.manifest);
    for (const AgentSpec& agent : setup.team) add(agent.manifest);
    for (const auto* session : {&options.session, &run.session}) {
      if (*session) all.add(manifest_masker(sandbox_support().manifest(**session)));
    }
    if (all.empty()) return;
    all.add(fixed_);
    fixed_ = std::make_shared<const Masker>(std::move(all));
  }

  /// The masker for the values known at the start. Live secrets are looked up at each use, since a tool may create one.
  [[nodiscard]] const std::shared_ptr<const Masker>& fixed() const { return fixed_; }

  [[nodiscard]] std::string operator()(std::string text) const {
    if (!finds(text)) return text;
    return current()(std::move(text));
  }

  /// Masks a message or a result. A call stays as it is, since it must do what the model wrote.
  void mask(Item& item) const {
    const auto* message = item.as<Message>();
    const auto* result = item.as<ToolResult>();
    if (message != nullptr && finds_in(*message)) {
      item = masked_message(item, *message);
    } else if (result != nullptr && finds(result->text)) {
      ToolResult masked = *result;
      masked.text = (*this)(std::move(masked.text));
      item = std::move(masked);
    }
  }

  /// `text`, masked. It is searched only when it has changed. For one thread at a time.
  [[nodiscard]] std::string_view instructions(const std::string& text) {
    if (fixed_->empty() && live_masker()->empty()) return text;
    if (text != given_instructions_) {
      given_instructions_ = text;
      masked_instructions_ = (*this)(text);
    }
    return masked_instructions_;
  }

  [[nodiscard]] bool finds(std::string_view text) const { return fixed_->finds(text) || live_masker()->finds(text); }

 private:
  [[nodiscard]] Masker current() const {
    Masker all;
    all.add(fixed_);
    all.add(live_masker());
    return all;
  }

  [[nodiscard]] bool finds_in(const Message& message) const {
    return finds(message.text) || std::ranges::any_of(message.citations, [&](const Citation& citation) {
             return finds(citation.url) || finds(citation.file_id) || finds(citation.title) || finds(citation.quote);
           });
  }

  /// The item keeps its other fields, such as the id that the reasoning before it belongs to.
  [[nodiscard]] Item masked_message(const Item& item, const Message& message) const {
    const Masker masker = current();
    Json json = parse_json(item.json());
    std::string text = masker(message.text);  // a value may lie across two parts
    if (Json& content = json["content"]; content.is_string()) {
      content = std::move(text);
    } else {
      for (Json& part : content) {
        if (part.contains("text")) part["text"] = std::exchange(text, {});
        if (part.contains("annotations")) part["annotations"] = Json::array();  // the server's copy of the citations
      }
    }

    std::vector<Citation> citations;
    std::vector<Masker::Span> parts;
    parts.reserve(message.citations.size());
    for (const Citation& citation : message.citations) parts.push_back({citation.begin, citation.end});
    for (const Masker::Span& part : masker.locate(message.text, std::move(parts))) {
      const Citation& given = message.citations[citations.size()];
      citations.push_back(
          {part.begin, part.end, masker(given.url), masker(given.file_id), masker(given.title), masker(given.quote)});
    }
    // A vendor's own copy of the citations is among the extra data.
    return Item::from_json(std::move(json))
        .with_extra(masked_strings(item.extra(), masker))
        .with_citations(std::move(citations));
  }

  static Json masked_strings(Json json, const Masker& masker) {
    if (json.is_string()) return masker(json.get<std::string>());
    if (!json.is_structured()) return json;
    for (Json& element : json) element = masked_strings(std::move(element), masker);
    return json;
  }

  std::shared_ptr<const Masker> fixed_;
  std::string given_instructions_;
  std::string masked_instructions_;
};

/// A transition of the machine. It masks what the caller has added since the run last stopped: input, and the messages
/// of decisions.
inline void mask_input(RunData& run, const RunMasker& masker) {
  if (const auto* first = run.staged.empty() ? nullptr : run.staged.front().as<Message>();
      first != nullptr && !run.at.title.empty() && first->text.starts_with(run.at.title) && masker.finds(first->text)) {
    run.at.title = utf8_head(masker(first->text), limits::run_title_bytes);
  }
  for (Item& item : run.staged) masker.mask(item);
  for_each_run(run, [&](RunData& inner) {
    for (Call& call : inner.calls) {
      if (call.progress.stage == Stage::rejected && call.result) masker.mask(*call.result);
    }
  });
  for (StandingDecision& decision : run.at.standing) decision.message = masker(std::move(decision.message));
  // Decisions that the run has not seen are the last entries.
  for (std::size_t count = run.audit.size(); count > 0; --count) {
    auto* decision = std::get_if<audit::Decision>(&run.audit[count - 1].what);
    if (decision == nullptr) break;
    decision->message = masker(std::move(decision->message));
  }
}

}  // namespace paddock::detail
