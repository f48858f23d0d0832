// The laws that every conversation store obeys.
#include <sys/wait.h>
#include <unistd.h>

#include <map>
#include <random>
#include <set>
#include <thread>

#include <paddock/stores/limits.hpp>

#include "stores/stores.hpp"

using stores::as_json;
using stores::messages;

namespace {

struct AnyStore {
  std::string kind = stores::any_kind();
  stores::Place place{kind};
  std::shared_ptr<pd::Conversation> store = place.open();
};

constexpr int batches_per_writer = 25;

void write_batches(pd::Conversation& store, const std::string& writer) {
  for (int i = 0; i < batches_per_writer; ++i) {
    store.append(std::vector<pd::Item>{pd::ToolCall{writer, "count", std::to_string(i)},
                                       pd::ToolResult{writer, std::to_string(i)}});
  }
}

/// Each batch is there once, in one piece, and in its writer's order.
void check_batches(const std::vector<pd::Item>& items, std::size_t writers) {
  REQUIRE(items.size() == writers * batches_per_writer * 2);
  std::map<std::string, int> next;
  for (std::size_t i = 0; i < items.size(); i += 2) {
    const auto* call = items[i].as<pd::ToolCall>();
    REQUIRE(call != nullptr);
    CHECK(call->arguments == std::to_string(next[call->id]++));
    CHECK(as_json({&items[i + 1], 1}) == as_json(std::vector<pd::Item>{pd::ToolResult{call->id, call->arguments}}));
  }
}

/// Runs `work` in two new processes that start at the same moment.
void in_two_processes(const std::function<void(const std::string& name)>& work) {
  std::array<int, 2> gate{};
  REQUIRE(::pipe(gate.data()) == 0);
  std::vector<pid_t> children;
  for (const char* name : {"one", "two"}) {
    if (children.emplace_back(::fork()) != 0) continue;
    ::close(gate[1]);
    try {
      if (char none = 0; ::read(gate[0], &none, 1) == 0) work(name);
      ::_exit(0);
    } catch (const std::exception& error) {
      std::ignore = std::fputs(error.what(), stderr);
      ::_exit(1);
    }
  }
  for (const int end : gate) ::close(end);
  for (const pid_t child : children) {
    int status = -1;
    ::waitpid(child, &status, 0);
    CHECK(status == 0);
  }
}

std::vector<pd::Item> random_history(std::mt19937& random) {
  std::vector<pd::Item> items;
  for (int turn = 0; turn < 5; ++turn) {
    if (random() % 2 == 0) items.emplace_back(pd::Message{.text = "go"});
    std::vector<std::string> ids(random() % 4);
    for (std::string& id : ids) items.emplace_back(pd::ToolCall{id = std::to_string(items.size()), "tool", "{}"});
    std::ranges::shuffle(ids, random);
    for (const std::string& id : ids) items.emplace_back(pd::ToolResult{id, "ok"});
  }
  return items;
}

}  // namespace

TEST_CASE_METHOD(AnyStore, "a store gives back every kind of item, in order") {
  CAPTURE(kind);
  CHECK(store->id() == "chat");
  CHECK(store->items().empty());
  const auto items = stores::every_kind();
  store->append(std::span(items).first(2));
  store->append({});
  store->append(std::span(items).subspan(2));
  CHECK(as_json(store->items()) == as_json(items));
}

TEST_CASE_METHOD(AnyStore, "a store pops its newest item, and clears") {
  CAPTURE(kind);
  CHECK_FALSE(store->pop());
  store->append(messages({"a", "b", "b"}));
  CHECK(store->pop().value().as<pd::Message>()->text == "b");
  CHECK(as_json(store->items()) == as_json(messages({"a", "b"})));
  store->clear();
  CHECK(store->items().empty());
  for (int i = 0; i < 2; ++i) store->append(messages({"again"}));
  CHECK(store->items().size() == 2);
}

TEST_CASE_METHOD(AnyStore, "a limit gives the newest items") {
  CAPTURE(kind);
  store->append(messages({"a", "b", "c"}));
  CHECK(store->items(0).empty());
  CHECK(as_json(store->items(2)) == as_json(messages({"b", "c"})));
  for (const std::size_t limit : {std::size_t{3}, std::size_t{4}, SIZE_MAX / 2 - 1, SIZE_MAX / 2, SIZE_MAX}) {
    CHECK(store->items(limit).size() == 3);
  }
}

TEST_CASE_METHOD(AnyStore, "no limit parts a call from its result") {
  std::mt19937 random(11);
  for (int round = 0; round < 4; ++round) {
    const auto history = random_history(random);
    store->clear();
    store->append(history);
    for (std::size_t limit = 0; limit <= history.size(); ++limit) {
      CAPTURE(kind, round, limit);
      // A call's id is its position, so the items to expect follow from the cut alone.
      std::vector<pd::Item> expected(history.end() - static_cast<std::ptrdiff_t>(limit), history.end());
      std::erase_if(expected, [&](const pd::Item& item) {
        const auto* result = item.as<pd::ToolResult>();
        return result != nullptr && std::stoul(result->call_id) < history.size() - limit;
      });
      CHECK(as_json(store->items(limit)) == as_json(expected));
    }
  }
}

TEST_CASE_METHOD(AnyStore, "a call that a limit cuts from its reasoning loses the server's id") {
  CAPTURE(kind);
  store->append(std::vector{
      pd::Item(pd::Message{.text = "go"}), pd::Item::from_json({{"type", "reasoning"}, {"id", "rs_1"}}),
      pd::Item::from_json(
          {{"type", "function_call"}, {"id", "fc_1"}, {"call_id", "c"}, {"name", "f"}, {"arguments", "{}"}})});
  CHECK(as_json(store->items(2)).at(1).at("id") == "fc_1");
  CHECK(as_json(store->items(1)) == as_json(std::vector<pd::Item>{pd::ToolCall{"c", "f", "{}"}}));
}

TEST_CASE_METHOD(AnyStore, "threads write at once") {
  CAPTURE(kind);
  {
    std::vector<std::jthread> writers;
    for (const char* name : {"a", "b", "c"}) writers.emplace_back([this, name] { write_batches(*store, name); });
  }
  check_batches(store->items(), 3);
}

TEST_CASE_METHOD(AnyStore, "an id is never empty or too long") {
  CHECK_ERROR(place.open(""), pd::UserError, "1 to 512 bytes");
  CHECK_ERROR(place.open(std::string(pd::limits::conversation_id_bytes + 1, 'x')), pd::UserError, "not 513");
}

TEST_CASE("conversations last, and stay apart whatever their ids") {
  const stores::Place place(stores::any_lasting_kind());
  const std::vector<std::string> ids{
      "a", "A", "a b", "a'; DROP TABLE paddock_items; --", "%s*}\r\n", std::string("a\0b", 3)};
  for (const std::string& id : ids) place.open(id)->append(messages({id}));
  place.open("a*")->clear();
  for (const std::string& id : ids) CHECK(as_json(place.open(id)->items()) == as_json(messages({id})));
}

TEST_CASE("two processes create a conversation and write to it at once") {
  const stores::Place place(stores::any_lasting_kind());
  in_two_processes([&](const std::string& name) { write_batches(*place.open(), name); });
  check_batches(place.open()->items(), 2);
}

TEST_CASE("two processes that pop at once get each item once") {
  const stores::Place place(stores::any_lasting_kind());
  write_batches(*place.open(), "all");
  in_two_processes([&](const std::string&) {
    const auto from = place.open();
    const auto to = place.open("popped");
    while (const auto item = from->pop()) to->append({&*item, 1});
  });
  const pd::Json popped = as_json(place.open("popped")->items());
  CHECK(popped.size() == std::size_t{2} * batches_per_writer);
  CHECK(std::set(popped.begin(), popped.end()).size() == popped.size());
}

TEST_CASE("two processes that create one SQLite file both succeed") {
  for (int round = 0; round < 20; ++round) {
    const stores::Place place("sqlite");
    in_two_processes([&](const std::string& name) { place.open()->append(messages({name})); });
    CHECK(place.open()->items().size() == 2);
  }
}

TEST_CASE("an item that could not be read back is refused with its whole batch") {
  const stores::Place place(stores::any_lasting_kind());
  const auto store = place.open();
  pd::Json deep;
  for (std::size_t i = 0; i < pd::limits::json_depth; ++i) deep = pd::Json::array({deep});
  auto batch = messages({"fine", "too deep"});
  batch[1] = batch[1].with_extra(deep);
  CHECK_ERROR(store->append(batch), pd::StoreError, "nested deeper");
  CHECK(store->items().empty());
}

TEST_CASE("an item past the size limit is refused") {
  const stores::Place place("sqlite");
  CHECK_ERROR(place.open()->append(messages({std::string(pd::limits::stored_item_bytes, 'x')})), pd::StoreError,
              "over the limit");
}
