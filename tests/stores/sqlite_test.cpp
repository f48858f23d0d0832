#include "stores/stores.hpp"

namespace fs = std::filesystem;

TEST_CASE("a SQLite file of version 1 opens, and a newer one is refused") {
  const support::TempDir folder;
  const auto file = folder / "chats.db";
  fs::copy_file(stores::golden("conversations-1.db"), file);
  CHECK(stores::as_json(pd::SqliteConversation("chat", file).items()) == stores::as_json(stores::every_kind()));

  pd::detail::sqlite::Database(file).run("UPDATE paddock_formats SET version = 2");
  CHECK_ERROR(pd::SqliteConversation("chat", file), pd::StoreError,
              "chats.db': its format 'conversations' has version 2");
}

TEST_CASE("a SQLite file and its log are for their owner alone") {
  const support::TempDir folder;
  pd::SqliteConversation store("chat", folder / "chats.db");
  store.append(stores::messages({"private"}));
  for (const char* name : {"chats.db", "chats.db-wal", "chats.db-shm"}) {
    CHECK(fs::status(folder / name).permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  }
}

TEST_CASE("a path that is no database is named, and left as it was") {
  const support::TempDir folder;
  const std::string notes(200, 'n');
  support::write_file(folder / "notes.txt", notes);
  CHECK_ERROR(pd::SqliteConversation("chat", folder / "notes.txt"), pd::StoreError,
              "notes.txt': file is not a database");
  CHECK(support::read_file(folder / "notes.txt") == notes);
  CHECK_ERROR(pd::SqliteConversation("chat", folder / "absent/a.db"), pd::StoreError, "absent/a.db': No such file");
  CHECK_ERROR(pd::SqliteConversation("chat", folder.path()), pd::StoreError, "unable to open");
  CHECK_ERROR(pd::SqliteConversation("chat", ":memory:"), pd::StoreError, "a file's name is needed");
}

TEST_CASE("a SQLite writer gives up on a lock that stays held, while readers go on") {
  const support::TempDir folder;
  pd::SqliteConversation store("chat", folder / "chats.db", pd::Duration(20));
  store.append(stores::messages({"a"}));
  {
    pd::detail::sqlite::Database other(folder / "chats.db");
    const pd::detail::sqlite::Transaction held(other);
    CHECK_ERROR(store.append(stores::messages({"b"})), pd::StoreError, "database is locked");
    CHECK(pd::SqliteConversation("chat", folder / "chats.db", pd::Duration(20)).items().size() == 1);
  }
  store.append(stores::messages({"b"}));
  CHECK(store.items().size() == 2);
}

TEST_CASE("a damaged row is an error, and a pop leaves it") {
  const support::TempDir folder;
  pd::SqliteConversation store("chat", folder / "chats.db");
  store.append(stores::messages({"a"}));
  pd::detail::sqlite::Database(folder / "chats.db").run("UPDATE paddock_items SET item = '{'");
  CHECK_ERROR(store.pop(), pd::StoreError, "conversation 'chat': a stored item is damaged");
  CHECK_ERROR(store.items(), pd::StoreError, "damaged");
}
