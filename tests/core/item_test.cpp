#include <paddock/core/error.hpp>
#include <paddock/core/history.hpp>
#include <paddock/core/limits.hpp>

#include "support/support.hpp"

namespace {

pd::Item reread(const pd::Item& item) { return pd::Item::from_json(pd::Json::parse(item.stored())); }

TEST_CASE("an item survives being stored, with its attachments and extra") {
  const pd::Message message{.text = "look",
                            .attachments = {pd::Attachment::image("image/png", "png"),
                                            pd::Attachment::file("a.pdf", "application/pdf", "pdf")}};
  const pd::Item item = reread(pd::Item(message).with_extra({{"signature", "s"}}));
  CHECK(item.as<pd::Message>()->text == "look");
  CHECK(item.as<pd::Message>()->attachments == message.attachments);
  CHECK(item.extra()["signature"] == "s");
  CHECK(item.json().find("signature") == std::string_view::npos);
  CHECK(reread(pd::ToolResult{"c", "a\377b"}).as<pd::ToolResult>()->text == "a\uFFFDb");
}

TEST_CASE("an unknown item keeps every field, and a malformed one is refused") {
  const pd::Json json{{"type", "hologram"}, {"depth", {1, 2}}};
  CHECK(pd::Json::parse(pd::Item::from_json(json).json()) == json);
  CHECK_ERROR(pd::Item::from_json({{"type", "function_call"}, {"name", "f"}}), pd::JsonError, "has no 'call_id'");
  CHECK_ERROR(pd::Item::from_json({{"role", "robot"}}), pd::JsonError, "unknown role 'robot'");
  CHECK_ERROR(pd::Item::from_json(7), pd::JsonError, "not an object");
}

TEST_CASE("history's wire form leaves out reasoning that no Responses server made") {
  const std::vector<pd::Item> items{pd::Reasoning{"hm"}, pd::Message{.text = "a"}, pd::ToolCall{"c", "f", "{}"}};
  const pd::History history(items);
  CHECK(history.size() == 3);
  CHECK(pd::Json::parse("[" + std::string(history.wire()) + "]").size() == 2);
}

TEST_CASE("an attachment is bounded") {
  CHECK_THROWS_AS(pd::Attachment::image("image/png", std::string(pd::limits::attachment_bytes + 1, 'x')),
                  pd::UserError);
}

}  // namespace
