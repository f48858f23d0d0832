#include <csignal>
#include <sstream>

#include "stores/stores.hpp"

namespace {

/// The number after `label` in the server's INFO.
long info_number(const stores::RedisServer& server, const std::string& label) {
  const std::string info = server.call({"INFO", "everything"})->str;
  const auto at = info.find(label);
  return at == std::string::npos ? 0 : std::stol(info.substr(at + label.size()));
}

}  // namespace

TEST_CASE("a Redis list of version 1 opens, and a newer item is refused and kept") {
  const stores::RedisServer server;
  std::istringstream entries(support::read_file(stores::golden("redis-list-1.txt")));
  for (std::string entry; std::getline(entries, entry);) server.call({"RPUSH", "paddock:{chat}", entry});
  pd::RedisConversation store("chat", server.options());
  CHECK(stores::as_json(store.items()) == stores::as_json(stores::every_kind()));

  server.call({"RPUSH", "paddock:{chat}", "2 {}"});
  CHECK_ERROR(store.pop(), pd::StoreError, "has version 2");
  CHECK_ERROR(store.items(), pd::StoreError, "has version 2");
  server.call({"RPUSH", "paddock:{chat}", "junk"});
  CHECK_ERROR(store.items(1), pd::StoreError, "has version 2");
  CHECK_ERROR(store.pop(), pd::StoreError, "damaged");
}

TEST_CASE("Redis is reached over TCP with a password, which no error shows") {
  const int port = support::free_port();
  const stores::RedisServer server({"--bind", "127.0.0.1", "--port", std::to_string(port), "--requirepass",
                                    "open sesame", "--user", "ann", "on", ">her-word", "~*", "+@all"});
  pd::RedisConversation("chat", {.port = port, .password = "open sesame", .database = 3})
      .append(stores::messages({"a"}));
  CHECK(pd::RedisConversation("chat", {.port = port, .user = "ann", .password = "her-word", .database = 3})
            .items()
            .size() == 1);
  CHECK(pd::RedisConversation("chat", {.port = port, .password = "open sesame"}).items().empty());

  CHECK_ERROR(pd::RedisConversation("chat", {.port = port}), pd::StoreError, "NOAUTH");
  CHECK_THROWS_WITH(
      pd::RedisConversation("chat", {.port = port, .password = "my-guess"}),
      support::contains("127.0.0.1:" + std::to_string(port) + ": WRONGPASS") && !support::contains("my-guess"));
  CHECK_ERROR(pd::RedisConversation("chat", {.port = port, .timeout = {}}), pd::UserError, "must be positive");
}

TEST_CASE("a Redis conversation goes on after its server was killed") {
  stores::RedisServer server;
  pd::RedisConversation store("chat", server.options());
  store.append(stores::messages({"a"}));
  server.restart();
  store.append(stores::messages({"b"}));
  server.stop();
  CHECK_ERROR(store.append(stores::messages({"lost"})), pd::StoreError, "Redis at ");
  server.restart();
  CHECK(stores::as_json(store.items()) == stores::as_json(stores::messages({"a", "b"})));
}

TEST_CASE("an append whose replies are lost is applied once, even if the caller repeats it") {
  const stores::RedisServer server;
  auto options = server.options();
  options.timeout = std::chrono::seconds(1);
  pd::RedisConversation store("chat", options);

  const auto pid = static_cast<pid_t>(info_number(server, "process_id:"));
  REQUIRE(pid > 0);
  ::kill(pid, SIGSTOP);
  CHECK_ERROR(store.append(stores::messages({"a", "b"})), pd::StoreError, "timed out");
  ::kill(pid, SIGCONT);
  support::wait_until([&] { return info_number(server, "cmdstat_eval:calls=") == 3; });
  CHECK(store.items().size() == 2);
  store.append(stores::messages({"a", "b"}));
  CHECK(store.items().size() == 2);
}

TEST_CASE("a Redis conversation has its prefix and time to live, and leaves another kind of key alone") {
  const stores::RedisServer server;
  auto options = server.options();
  options.key_prefix = "app:";
  options.time_to_live = std::chrono::hours(1);
  pd::RedisConversation("chat", options).append(stores::messages({"a"}));
  CHECK(server.call({"TTL", "app:{chat}"})->integer > 3000);

  server.call({"SET", "app:{taken}", "value"});
  CHECK_ERROR(pd::RedisConversation("taken", options).append(stores::messages({"a"})), pd::StoreError, "WRONGTYPE");
}
