#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/models/recovery/recover.hpp>

namespace paddock::detail::recovery {

/// Whether a change holds for every run that asks the model, and is not about one run's content.
inline bool is_about_server(const Change& change) {
  return change.kind == Kind::setting || change.kind == Kind::images;
}

/// The repairs that a request brings from its run for one model, and those that its reply takes back.
class RunMemory {
 public:
  RunMemory(const ModelRequest& request, std::string_view model, std::string_view server)
      : request_(request), model_(model), server_(server) {
    for (const Repair& repair : request.repairs) {
      if (repair.model == model && repair.server == server) changes_.insert({repair.kind, repair.subject});
    }
  }

  [[nodiscard]] Changes changes_with(Changes others) const {
    others.insert(changes_.begin(), changes_.end());
    return others;
  }

  /// What the run does not know yet: the reply's findings, and those of the client's own changes that took effect.
  [[nodiscard]] std::vector<Repair> news(const Recovered& reply, const Changes& of_client) const {
    std::vector<Repair> repairs;
    const auto add = [&](const Change& change, std::string description) {
      const SettingRule* rule = change.kind == Kind::setting ? find_setting_rule(change.subject) : nullptr;
      if (rule != nullptr && rule->changes_traits) return;
      repairs.push_back(
          {change.kind, std::string(model_), std::string(server_), change.subject, std::move(description)});
    };
    for (const Change& change : of_client) {
      if (changes_.contains(change) || !took_effect(change, reply.accepted)) continue;
      // The server's words are not repeated, since they may quote another run.
      const std::string text = describe(change, {});
      add(change, text.empty() ? text : text + ", because the model's server has refused such a request before");
    }
    for (const Finding& finding : reply.findings) add(finding.change, finding.description);
    return repairs;
  }

 private:
  [[nodiscard]] bool took_effect(const Change& change, const Accepted& accepted) const {
    if (change.kind == Kind::images) return accepted.lost_images;
    const SettingRule& rule = *find_setting_rule(change.subject);
    return rule.concerns(request_) && rule.change(request_.settings) == change;
  }

  const ModelRequest& request_;
  std::string_view model_;
  std::string_view server_;
  Changes changes_;
};

}  // namespace paddock::detail::recovery
