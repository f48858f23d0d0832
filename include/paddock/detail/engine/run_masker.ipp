#pragma once

#include <paddock/detail/engine/run_masker.hpp>

#include <utility>

#include <paddock/core/secret.hpp>
#include <paddock/detail/engine/sandbox_lease.hpp>
#include <paddock/detail/sandbox/maskers.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail {

PADDOCK_INLINE RunMasker::RunMasker(const RunSetup& setup, const RunData& run, const RunMasker* outer)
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

PADDOCK_INLINE bool RunMasker::finds(std::string_view text) const {
  return fixed_->finds(text) || live_masker()->finds(text);
}

PADDOCK_INLINE std::string RunMasker::operator()(std::string text) const {
  if (!finds(text)) return text;
  Masker all;
  all.add(fixed_);
  all.add(live_masker());
  return all(std::move(text));
}

PADDOCK_INLINE void RunMasker::mask(Item& item) const {
  const auto* message = item.as<Message>();
  const auto* result = item.as<ToolResult>();
  if (message != nullptr && finds(message->text)) {
    // The item keeps its other fields, such as the id that the reasoning before it belongs to.
    Json json = parse_json(item.json());
    Json& content = json["content"];
    if (content.is_string()) {
      content = (*this)(message->text);
    } else {
      std::string text = (*this)(message->text);  // a value may lie across two parts
      for (Json& part : content) {
        if (part.contains("text")) part["text"] = std::exchange(text, {});
      }
    }
    item = Item::from_json(std::move(json)).with_extra(item.extra());
  } else if (result != nullptr && finds(result->text)) {
    ToolResult masked = *result;
    masked.text = (*this)(std::move(masked.text));
    item = std::move(masked);
  }
}

PADDOCK_INLINE void mask_input(RunData& run, const RunMasker& masker) {
  const auto mask_text = [&](std::string& text) { text = masker(std::move(text)); };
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
  for (StandingDecision& decision : run.at.standing) mask_text(decision.message);
  // Decisions that the run has not seen are the last entries.
  for (std::size_t count = run.audit.size(); count > 0; --count) {
    auto* decision = std::get_if<audit::Decision>(&run.audit[count - 1].what);
    if (decision == nullptr) break;
    mask_text(decision->message);
  }
}

PADDOCK_INLINE std::string_view RunMasker::instructions(const std::string& text) {
  if (fixed_->empty() && live_masker()->empty()) return text;
  if (text != given_instructions_) {
    given_instructions_ = text;
    masked_instructions_ = (*this)(text);
  }
  return masked_instructions_;
}

}  // namespace paddock::detail
