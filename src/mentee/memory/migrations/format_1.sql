-- The tables of format 1, as SQLite holds them.
CREATE TABLE facts (name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (name));
CREATE TABLE tasks ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL, kind TEXT NOT NULL,
    instruction TEXT, settings TEXT NOT NULL, revision INTEGER NOT NULL, forgot_at INTEGER NOT NULL,
    index_epoch INTEGER NOT NULL, UNIQUE (name));
CREATE TABLE labels ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, id INTEGER NOT
    NULL, position INTEGER NOT NULL, value TEXT NOT NULL, name TEXT NOT NULL, description TEXT, former_values
    TEXT NOT NULL, is_declared BOOLEAN NOT NULL, UNIQUE (task, id), FOREIGN KEY(task) REFERENCES tasks ("key")
    ON DELETE CASCADE);
CREATE TABLE lessons ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, id TEXT NOT
    NULL, revision INTEGER NOT NULL, label TEXT NOT NULL, source TEXT NOT NULL, critic TEXT, first_answer
    TEXT, user_id TEXT, input TEXT NOT NULL, options TEXT, note TEXT, metadata TEXT NOT NULL, critique TEXT,
    details TEXT, words TEXT NOT NULL, vector BLOB, UNIQUE (task, id), FOREIGN KEY(task) REFERENCES tasks
    ("key") ON DELETE CASCADE);
CREATE INDEX lessons_in_order ON lessons (task, "key");
CREATE INDEX lessons_by_revision ON lessons (task, revision);
CREATE INDEX lessons_by_label ON lessons (task, label);
CREATE INDEX critiqued_lessons ON lessons (task, "key") WHERE critique IS NOT NULL;
CREATE INDEX unembedded_lessons ON lessons (task, "key") WHERE vector IS NULL;
CREATE INDEX corrected_lessons ON lessons (task, "key") WHERE source != 'file';
CREATE TABLE forgotten ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, salt TEXT NOT
    NULL, digest TEXT NOT NULL, UNIQUE (task, salt, digest), FOREIGN KEY(task) REFERENCES tasks ("key") ON
    DELETE CASCADE);
CREATE TABLE studied ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, digest TEXT NOT
    NULL, UNIQUE (task, digest), FOREIGN KEY(task) REFERENCES tasks ("key") ON DELETE CASCADE);
CREATE TABLE chunks ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, level INTEGER
    NOT NULL, position INTEGER NOT NULL, is_current BOOLEAN NOT NULL, revision INTEGER NOT NULL, fingerprint
    TEXT, rules TEXT, parts TEXT NOT NULL, FOREIGN KEY(task) REFERENCES tasks ("key") ON DELETE CASCADE);
CREATE INDEX ix_chunks_task ON chunks (task);
CREATE TABLE versions ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, number INTEGER
    NOT NULL, change TEXT NOT NULL, at TEXT NOT NULL, root INTEGER, UNIQUE (task, number), FOREIGN KEY(task)
    REFERENCES tasks ("key") ON DELETE CASCADE);
CREATE TABLE replies ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, hash TEXT NOT
    NULL, reply TEXT NOT NULL, UNIQUE (task, hash), FOREIGN KEY(task) REFERENCES tasks ("key") ON DELETE
    CASCADE);
CREATE TABLE fits ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, revision INTEGER
    NOT NULL, epoch INTEGER NOT NULL, about TEXT NOT NULL, classifier BLOB NOT NULL, UNIQUE (task), FOREIGN
    KEY(task) REFERENCES tasks ("key") ON DELETE CASCADE);
CREATE TABLE indexes ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, built_for
    INTEGER NOT NULL, covers INTEGER NOT NULL, is_ready BOOLEAN NOT NULL, about TEXT NOT NULL, FOREIGN
    KEY(task) REFERENCES tasks ("key") ON DELETE CASCADE);
CREATE INDEX ix_indexes_task ON indexes (task);
CREATE TABLE answers ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, id TEXT NOT
    NULL, question TEXT NOT NULL, input TEXT NOT NULL, options TEXT, metadata TEXT NOT NULL, label TEXT,
    confidence FLOAT, likely TEXT NOT NULL, expires FLOAT NOT NULL, reviewed_on TEXT, agreed BOOLEAN, FOREIGN
    KEY(task) REFERENCES tasks ("key") ON DELETE CASCADE, UNIQUE (id));
CREATE INDEX ix_answers_task ON answers (task);
CREATE INDEX ix_answers_question ON answers (question);
CREATE TABLE days ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, day TEXT NOT NULL,
    reviewed FLOAT NOT NULL, agreed FLOAT NOT NULL, calls FLOAT NOT NULL, tokens FLOAT NOT NULL, cost FLOAT
    NOT NULL, UNIQUE (task, day), FOREIGN KEY(task) REFERENCES tasks ("key") ON DELETE CASCADE);
CREATE TABLE jobs ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, task INTEGER NOT NULL, id TEXT NOT NULL,
    kind TEXT NOT NULL, state TEXT NOT NULL, "order" TEXT NOT NULL, progress TEXT, message TEXT, created FLOAT
    NOT NULL, leased_until FLOAT NOT NULL, holder TEXT, file BLOB, FOREIGN KEY(task) REFERENCES tasks ("key")
    ON DELETE CASCADE, UNIQUE (id));
CREATE INDEX ix_jobs_task ON jobs (task);
CREATE TABLE labellings ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, lesson INTEGER NOT NULL, label TEXT
    NOT NULL, source TEXT NOT NULL, at TEXT NOT NULL, author TEXT, revived BOOLEAN NOT NULL, note TEXT,
    user_id TEXT, metadata TEXT NOT NULL, FOREIGN KEY(lesson) REFERENCES lessons ("key") ON DELETE CASCADE);
CREATE INDEX ix_labellings_lesson ON labellings (lesson);
CREATE INDEX labellings_by_user_id ON labellings (user_id);
CREATE TABLE chunk_lessons (chunk INTEGER NOT NULL, lesson INTEGER NOT NULL, PRIMARY KEY (chunk, lesson),
    FOREIGN KEY(chunk) REFERENCES chunks ("key") ON DELETE CASCADE, FOREIGN KEY(lesson) REFERENCES lessons
    ("key") ON DELETE CASCADE);
CREATE INDEX ix_chunk_lessons_lesson ON chunk_lessons (lesson);
CREATE TABLE rules ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, version INTEGER NOT NULL, text TEXT NOT
    NULL, pinned BOOLEAN NOT NULL, chunk INTEGER, FOREIGN KEY(version) REFERENCES versions ("key") ON DELETE
    CASCADE);
CREATE INDEX ix_rules_version ON rules (version);
CREATE INDEX ix_rules_chunk ON rules (chunk);
CREATE TABLE reply_lessons (reply INTEGER NOT NULL, lesson INTEGER NOT NULL, PRIMARY KEY (reply, lesson),
    FOREIGN KEY(reply) REFERENCES replies ("key") ON DELETE CASCADE, FOREIGN KEY(lesson) REFERENCES lessons
    ("key") ON DELETE CASCADE);
CREATE INDEX ix_reply_lessons_lesson ON reply_lessons (lesson);
CREATE TABLE trials ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, lesson INTEGER NOT NULL, strategy TEXT
    NOT NULL, model TEXT NOT NULL, basis TEXT NOT NULL, shares TEXT NOT NULL, is_weighed BOOLEAN NOT NULL,
    sources TEXT NOT NULL, among INTEGER NOT NULL, UNIQUE (lesson, strategy), FOREIGN KEY(lesson) REFERENCES
    lessons ("key") ON DELETE CASCADE);
CREATE TABLE cells ("key" INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, search INTEGER NOT NULL, centre BLOB NOT
    NULL, FOREIGN KEY(search) REFERENCES indexes ("key") ON DELETE CASCADE);
CREATE INDEX ix_cells_search ON cells (search);
CREATE TABLE codes (cell INTEGER NOT NULL, lesson INTEGER NOT NULL, code BLOB NOT NULL, PRIMARY KEY (cell,
    lesson), FOREIGN KEY(cell) REFERENCES cells ("key") ON DELETE CASCADE, FOREIGN KEY(lesson) REFERENCES
    lessons ("key") ON DELETE CASCADE) WITHOUT ROWID;
CREATE INDEX ix_codes_lesson ON codes (lesson);
