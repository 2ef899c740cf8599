-- What release 55071ab wrote on PostgreSQL, from pg_dump --inserts, without its settings and its schema's name.
CREATE TABLE accounts (
    name text NOT NULL COLLATE pg_catalog."C",
    cap bigint,
    spent bigint NOT NULL,
    held bigint NOT NULL
);
CREATE TABLE batch_files (
    workflow text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    content text NOT NULL COLLATE pg_catalog."C",
    batch text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL
);
CREATE TABLE batch_rows (
    batch text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    fingerprint text NOT NULL COLLATE pg_catalog."C",
    run_id text COLLATE pg_catalog."C"
);
CREATE TABLE batches (
    id text NOT NULL COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    version text COLLATE pg_catalog."C",
    content text COLLATE pg_catalog."C"
);
CREATE TABLE calls (
    id text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    workflow text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    started_at double precision NOT NULL,
    attributes text NOT NULL COLLATE pg_catalog."C",
    cost bigint,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    reply_model text COLLATE pg_catalog."C",
    duration double precision NOT NULL,
    estimated bigint NOT NULL,
    overhead bigint NOT NULL,
    day text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE chunk_uses (
    run_id text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE chunks (
    hash text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL
);
CREATE TABLE commits (
    writer text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    at double precision NOT NULL
);
CREATE TABLE copies (
    content text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL
);
CREATE TABLE definitions (
    hash text NOT NULL COLLATE pg_catalog."C",
    body text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE events (
    run_id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    at double precision NOT NULL,
    type text NOT NULL COLLATE pg_catalog."C",
    path text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE holds (
    id text NOT NULL COLLATE pg_catalog."C",
    run_id text NOT NULL COLLATE pg_catalog."C",
    accounts text NOT NULL COLLATE pg_catalog."C",
    worst_case text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE inbox (
    run_id text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    data text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE owners (
    id text NOT NULL COLLATE pg_catalog."C",
    lease_until double precision NOT NULL
);
CREATE TABLE pauses (
    model text NOT NULL COLLATE pg_catalog."C",
    until double precision NOT NULL
);
CREATE TABLE permits (
    id text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE rates (
    model text NOT NULL COLLATE pg_catalog."C",
    second bigint NOT NULL,
    requests bigint NOT NULL,
    tokens bigint NOT NULL
);
CREATE TABLE reports (
    id text NOT NULL COLLATE pg_catalog."C",
    workflow text NOT NULL COLLATE pg_catalog."C",
    created_at double precision NOT NULL,
    body text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE runs (
    id text NOT NULL COLLATE pg_catalog."C",
    workflow text NOT NULL COLLATE pg_catalog."C",
    definition text NOT NULL COLLATE pg_catalog."C",
    status text NOT NULL COLLATE pg_catalog."C",
    created_at double precision NOT NULL,
    input_preview text NOT NULL COLLATE pg_catalog."C",
    attributes text NOT NULL COLLATE pg_catalog."C",
    budget bigint,
    pool text COLLATE pg_catalog."C",
    conversation text COLLATE pg_catalog."C",
    placement text COLLATE pg_catalog."C",
    duration double precision DEFAULT 0 NOT NULL,
    cost bigint DEFAULT 0 NOT NULL,
    estimated bigint DEFAULT 0 NOT NULL,
    unpriced bigint DEFAULT 0 NOT NULL,
    error text COLLATE pg_catalog."C",
    owner text COLLATE pg_catalog."C",
    epoch bigint DEFAULT 0 NOT NULL
);
CREATE TABLE schema_version (
    version bigint NOT NULL
);
CREATE TABLE span_days (
    app text NOT NULL COLLATE pg_catalog."C",
    day text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL COLLATE pg_catalog."C",
    above text NOT NULL COLLATE pg_catalog."C",
    spans bigint NOT NULL,
    errors bigint NOT NULL,
    duration_ms bigint NOT NULL
);
CREATE TABLE spans (
    trace_id text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    parent text COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    started_at double precision NOT NULL,
    ended_at double precision NOT NULL,
    error text COLLATE pg_catalog."C",
    generic bigint NOT NULL,
    response text COLLATE pg_catalog."C",
    report text COLLATE pg_catalog."C",
    above text COLLATE pg_catalog."C",
    labels text NOT NULL COLLATE pg_catalog."C",
    below bigint NOT NULL,
    step text NOT NULL COLLATE pg_catalog."C",
    doubt double precision NOT NULL,
    attributes text NOT NULL COLLATE pg_catalog."C",
    content text COLLATE pg_catalog."C",
    trace bigint NOT NULL
);
CREATE TABLE spend (
    day text NOT NULL COLLATE pg_catalog."C",
    workflow text NOT NULL COLLATE pg_catalog."C",
    step text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    overhead bigint NOT NULL,
    calls bigint NOT NULL,
    cost bigint NOT NULL,
    estimated bigint NOT NULL,
    unpriced bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL
);
CREATE TABLE trace_days (
    app text NOT NULL COLLATE pg_catalog."C",
    day text NOT NULL COLLATE pg_catalog."C",
    traces bigint NOT NULL,
    failed bigint NOT NULL,
    duration_ms bigint NOT NULL
);
CREATE TABLE traces (
    id text NOT NULL COLLATE pg_catalog."C",
    app text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    session text COLLATE pg_catalog."C",
    started_at double precision NOT NULL,
    ended_at double precision NOT NULL,
    spans bigint NOT NULL,
    errors bigint NOT NULL,
    calls bigint NOT NULL,
    cost bigint NOT NULL,
    estimated bigint NOT NULL,
    unpriced bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    head text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL
);
CREATE TABLE turns (
    workflow text NOT NULL COLLATE pg_catalog."C",
    conversation text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL,
    run_id text NOT NULL COLLATE pg_catalog."C",
    at double precision NOT NULL,
    exchange text COLLATE pg_catalog."C",
    kept text COLLATE pg_catalog."C"
);
INSERT INTO accounts VALUES ('run opt-e3fa25b567964a04f6b8e4ed ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-da7275c04062be7468df5dc5 ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-7e8c63149ae2563f51b4df74 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run d2oavf0s43fb9sf2-1361fecc99725d03 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run d2oavf0s43fb9sf2-703c8337786ef048 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-26fed770fd0c81201ae44d5b ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run d2oavf0s43fb9sf2-b5693743c6e86316 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('day 2026-12-29 count', NULL, 180000, 0);
INSERT INTO accounts VALUES ('pool d2oavf0s43fb9sf2', 1000000000, 180000, 0);
INSERT INTO accounts VALUES ('run completed ', NULL, 47000, 0);
INSERT INTO accounts VALUES ('run opt-75b1179b95581a3ba3f2528c ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-94fd153172a3326d2c2245be ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('day 2026-12-29 optimize:count', NULL, 792000, 0);
INSERT INTO accounts VALUES ('run opt-3eaa1a1504642f2a314b69c7 ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run long ', NULL, 10075000, 0);
INSERT INTO accounts VALUES ('pool optimize-7f335a4031d47ffb', 1000000000, 792000, 0);
INSERT INTO accounts VALUES ('run opt-36e603e9d004b5d521aa0e8d ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-93d23d95ade78ff382a8cbc6 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run over_budget ', NULL, 26000, 0);
INSERT INTO accounts VALUES ('run opt-53efbb8be4968067f9d46c3a ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-71e726eff7d69bf8ac1d1235 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-739dc8b0133535f203a7909e ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-7391ccd134078b2072dfbd90 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-3c48a5de9d0912cd544e6064 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-15a24fc8ec59dba760889450 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run waiting ', NULL, 278000, 0);
INSERT INTO accounts VALUES ('run opt-cbcd625a2067e7cec950d2c7 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-fbae29d599fd0affe72bd658 ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run opt-1c8f2aecf0e95040986d16fc ', NULL, 60000, 0);
INSERT INTO accounts VALUES ('run failed ', NULL, 39000, 0);
INSERT INTO accounts VALUES ('run opt-a978bb360886b3a43154576c ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run cancelled ', NULL, 267000, 0);
INSERT INTO accounts VALUES ('run opt-197169a94a6ca830f02d7d48 ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-36869e59797e3424d29da085 ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-6c82a5e0ae118a2f57350173 ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-9f6d74c9e2dd4a08e33708dd ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run opt-f60304e096f72a4a1704c83d ', NULL, 6000, 0);
INSERT INTO accounts VALUES ('run turn ', NULL, 58000, 0);
INSERT INTO accounts VALUES ('run interrupted ', NULL, 39000, 1284000);
INSERT INTO accounts VALUES ('day 2026-12-29 shop', NULL, 10829000, 1284000);
INSERT INTO batch_files VALUES ('count', '"/tmp/bakery/rows.csv"', '003de1d01a42f6883b7d8ef68189061afc343d3d29f9b10613afe71af3a80255', 'd2oavf0s43fb9sf2', 1798563623.0247698);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 4, 'ac3be7b3bf0d4def5cfcd0a6d9e6d671 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 5, 'cc364f7f55dcb0f29293ea74943ae776 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 6, '5e228a98b8ba52da09e4bd2ac08aa0f5 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 7, '957b9c9c4ad05b44ec6e20ba76a0853e 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 8, 'b8a0d1d6ad6f62a196cf52727c0e67fb 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 9, '7996464f5a2919a6098be21eb3313d7b 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 10, 'f94f076de22f5c31ed6b065c8d468480 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 11, '31e12ef09144c58b90793e8889c60c31 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 12, '95458863898d6b8aafebb3680859c404 1', NULL);
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 1, '6776556b59cf1681f88d42782b424484 1', 'd2oavf0s43fb9sf2-1361fecc99725d03');
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 2, 'fbf03fa30e9f1d9d9c00862579f0c844 1', 'd2oavf0s43fb9sf2-703c8337786ef048');
INSERT INTO batch_rows VALUES ('d2oavf0s43fb9sf2', 3, '902218ea8f79bc3ff399bd2b62edec6c 1', 'd2oavf0s43fb9sf2-b5693743c6e86316');
INSERT INTO batches VALUES ('d2oavf0s43fb9sf2', NULL, '640a3b332b3ec22a95afecc81acbbf0d', '003de1d01a42f6883b7d8ef68189061afc343d3d29f9b10613afe71af3a80255');
INSERT INTO calls VALUES ('663c8b9c562c8d85693e2', 'completed', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563621.5939386, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.014833211898803711, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c5641875c51340', 'completed', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563621.5942147, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.01473236083984375, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c4ab2a28055715', 'completed', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563621.5469706, '{"team":"support","customer":"acme"}', 14000, 4, 5, 0, 0, 0, NULL, 0.017919301986694336, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c6175ca20fcc3c', 'completed', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563621.6401832, '{"team":"support","customer":"acme"}', 12000, 4, 4, 0, 0, 0, NULL, 0.002994537353515625, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c65859255f5adb', 'completed', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563621.6567855, '{"team":"support","customer":"acme"}', 9000, 5, 2, 0, 0, 0, NULL, 0.011986970901489258, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c8ba05d0d7ddd4', 'long', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563621.8128474, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.002501249313354492, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c8baf6d3849b9d', 'long', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563621.8130486, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.0024499893188476562, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c85f4548274c89', 'long', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563621.7896645, '{"team":"support","customer":"acme"}', 3357000, 3347, 5, 0, 0, 0, NULL, 0.011557817459106445, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c8f1aed3992a33', 'long', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563621.827065, '{"team":"support","customer":"acme"}', 3355000, 3347, 4, 0, 0, 0, NULL, 0.011736154556274414, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9c9491d2f630e73', 'long', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563621.8494687, '{"team":"support","customer":"acme"}', 3351000, 3347, 2, 0, 0, 0, NULL, 0.006656646728515625, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cc427390e7591f', 'over_budget', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563622.0443945, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.0063211917877197266, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cc436aaaac59be', 'over_budget', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563622.0446057, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.00626683235168457, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cbbc07325719fb', 'over_budget', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563622.0099852, '{"team":"support","customer":"acme"}', 14000, 4, 5, 0, 0, 0, NULL, 0.01785564422607422, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cfac67a0f9beef', 'waiting', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563622.268124, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.0021860599517822266, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cfad5906e832ba', 'waiting', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563622.2683065, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.002118825912475586, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cf44b1f1ce3f52', 'waiting', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563622.241545, '{"team":"support","customer":"acme"}', 16000, 6, 5, 0, 0, 0, NULL, 0.0082550048828125, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9cfdbabfbb308ef', 'waiting', 'shop', 'reply', 'reply', 'compatible:big', 1798563622.2801776, '{"team":"support","customer":"acme"}', 140000, 6, 4, 0, 0, 0, NULL, 0.016300201416015625, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d04b94b9e828bc', 'waiting', 'shop', 'reply', 'reply', 'compatible:big', 1798563622.3088634, '{"team":"support","customer":"acme"}', 110000, 7, 2, 0, 0, 0, NULL, 0.01635003089904785, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d26d5620b931f7', 'cancelled', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563622.4485755, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.008093833923339844, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d26e4a27efa5b8', 'cancelled', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563622.4487715, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.008016347885131836, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d21083961d6d1d', 'cancelled', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563622.42481, '{"team":"support","customer":"acme"}', 15000, 5, 5, 0, 0, 0, NULL, 0.007295370101928711, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d2bbe79f27f495', 'cancelled', 'shop', 'reply', 'reply', 'compatible:big', 1798563622.4686596, '{"team":"support","customer":"acme"}', 140000, 6, 4, 0, 0, 0, NULL, 0.015451908111572266, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d31d1c1741fcc7', 'cancelled', 'shop', 'reply', 'reply', 'compatible:big', 1798563622.4935658, '{"team":"support","customer":"acme"}', 100000, 6, 2, 0, 0, 0, NULL, 0.0065038204193115234, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d6a37b7cc174e2', 'turn', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563622.7245994, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.006144046783447266, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d6a55e9b971d1a', 'turn', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563622.7250302, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.005842685699462891, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d6488389c41d27', 'turn', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563622.7013018, '{"team":"support","customer":"acme"}', 18000, 8, 5, 0, 0, 0, NULL, 0.006826162338256836, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d6f6709e9dbf08', 'turn', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563622.7457886, '{"team":"support","customer":"acme"}', 16000, 8, 4, 0, 0, 0, NULL, 0.01888298988342285, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9d7512404543ff5', 'turn', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563622.7690144, '{"team":"support","customer":"acme"}', 12000, 8, 2, 0, 0, 0, NULL, 0.011409759521484375, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9dce0ae9a140559', 'd2oavf0s43fb9sf2-1361fecc99725d03', 'count', 'echo', 'echo', 'compatible:big', 1798563623.1334774, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.02020120620727539, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9dce1dd52d0b4f0', 'd2oavf0s43fb9sf2-703c8337786ef048', 'count', 'echo', 'echo', 'compatible:big', 1798563623.133725, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.02012038230895996, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9dce29b9a0d8173', 'd2oavf0s43fb9sf2-b5693743c6e86316', 'count', 'echo', 'echo', 'compatible:big', 1798563623.1339028, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.020044803619384766, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e608ccf222608f', 'opt-93d23d95ade78ff382a8cbc6', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7336018, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.04906511306762695, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e60a0b3cd73e23', 'opt-53efbb8be4968067f9d46c3a', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7338443, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.04903864860534668, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e60ad9219977ef', 'opt-71e726eff7d69bf8ac1d1235', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7340362, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.04895734786987305, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e60b9723081502', 'opt-739dc8b0133535f203a7909e', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7342193, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.04981541633605957, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e60cb22d644839', 'opt-7391ccd134078b2072dfbd90', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7345, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.04967188835144043, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e60d6e2cdd8c86', 'opt-3c48a5de9d0912cd544e6064', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.734688, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.0495753288269043, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e60e1765c61c7c', 'opt-15a24fc8ec59dba760889450', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7348597, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.049497127532958984, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9e62a9335c5fced', 'opt-cbcd625a2067e7cec950d2c7', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563623.7422419, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.04221200942993164, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9ead9b6f558a0f5', 'opt-fbae29d599fd0affe72bd658', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563624.0491893, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.004369974136352539, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9eae1de8b2b3d9a', 'opt-1c8f2aecf0e95040986d16fc', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563624.051255, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.009569168090820312, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9eba8500e3b1147', 'opt-e3fa25b567964a04f6b8e4ed', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563624.10208, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.01178288459777832, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9eba966a322003d', 'opt-7e8c63149ae2563f51b4df74', 'optimize:count', 'echo', 'echo', 'compatible:big', 1798563624.10231, '{}', 60000, 2, 2, 0, 0, 0, NULL, 0.011715412139892578, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9eccf3d116a9206', 'opt-75b1179b95581a3ba3f2528c', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.1775982, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.012647390365600586, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9ecf36578ea06a7', 'opt-3eaa1a1504642f2a314b69c7', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.1868181, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.014254570007324219, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9ed022c8166167a', 'opt-36e603e9d004b5d521aa0e8d', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.190599, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.013488292694091797, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f06b782817438d', 'opt-a978bb360886b3a43154576c', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.4141898, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.02529120445251465, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f06c971408aebd', 'opt-197169a94a6ca830f02d7d48', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.4144208, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.025236129760742188, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f06d5c0726a480', 'opt-36869e59797e3424d29da085', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.414621, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.025133132934570312, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f075e6d6c2892b', 'opt-6c82a5e0ae118a2f57350173', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.4168286, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.03798842430114746, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f076bc2162358a', 'opt-9f6d74c9e2dd4a08e33708dd', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.4170094, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.037949562072753906, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f0776190e586fb', 'opt-f60304e096f72a4a1704c83d', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.4171693, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.03788423538208008, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f07803e22d06d8', 'opt-da7275c04062be7468df5dc5', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.417331, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.037847042083740234, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f078ad04d4ec65', 'opt-26fed770fd0c81201ae44d5b', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.4175072, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.037752628326416016, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f27b5da5531067', 'opt-94fd153172a3326d2c2245be', 'optimize:count', 'echo', 'echo', 'compatible:cheap', 1798563624.549322, '{}', 6000, 2, 2, 0, 0, 0, NULL, 0.0022590160369873047, 0, 4, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f56f91af41c7a2', 'failed', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563624.7429032, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.01414799690246582, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f57097fbc390b3', 'failed', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563624.7431307, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.014069080352783203, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f511c3138964a7', 'failed', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563624.718902, '{"team":"support","customer":"acme"}', 14000, 4, 5, 0, 0, 0, NULL, 0.011314153671264648, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f5db5ba4026e16', 'failed', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563624.7704833, '{"team":"support","customer":"acme"}', 13000, 5, 4, 0, 0, 0, NULL, 0.0037429332733154297, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8b9f67b42 span 253d875520a6d025877e0821c82bc311 4c21275af96ff485', '253d875520a6d025877e0821c82bc311', 'bot', 'ask', '4c21275af96ff485', 'house:m', 1798563624.8113306, '{"customer":"zenith"}', 250000000, 0, 0, 0, 0, 0, NULL, 0.00012946128845214844, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8ba1fe84b83a4ae4f', 'interrupted', 'shop', 'note', 'note[0]', 'compatible:cheap', 1798563627.5263586, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.022464513778686523, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8ba1fe98501388e77', 'interrupted', 'shop', 'note', 'note[1]', 'compatible:cheap', 1798563627.5265996, '{"team":"support","customer":"acme"}', 6000, 2, 2, 0, 0, 0, NULL, 0.022408723831176758, 0, 0, '2026-12-29');
INSERT INTO calls VALUES ('663c8ba1f06019ecb38a5', 'interrupted', 'shop', 'sort', 'sort', 'compatible:cheap', 1798563627.4684405, '{"team":"support","customer":"acme"}', 14000, 4, 5, 0, 0, 0, NULL, 0.028998613357543945, 0, 2, '2026-12-29');
INSERT INTO calls VALUES ('663c8ba2088917e5803f3', 'interrupted', 'shop', 'reply', 'reply', 'compatible:cheap', 1798563627.567368, '{"team":"support","customer":"acme"}', 13000, 5, 4, 0, 0, 0, NULL, 0.025023221969604492, 0, 0, '2026-12-29');
INSERT INTO chunk_uses VALUES ('long', '2cf3c9b5b13509e2ae4a5dfc03c1b59a');
INSERT INTO chunk_uses VALUES ('long', 'f6bb95e4486530c3b997c16cc11fcfd7');
INSERT INTO chunk_uses VALUES ('long', '066405ab5dc052cc5a3377ffc3bdd80a');
INSERT INTO chunk_uses VALUES ('long', '10f7b4a7c15b32e8e9d2442d9fbdac5d');
INSERT INTO chunk_uses VALUES ('long', '6f4d3633d11e7f20a15bfcea3cf5857a');
INSERT INTO chunk_uses VALUES ('long', '107e7cead90ababfd82684c7b0e3aba1');
INSERT INTO chunk_uses VALUES ('long', '87f44762b812638c75f95a673632a1a8');
INSERT INTO chunk_uses VALUES ('long', '4c11375a01aabc244f6774ca66597eee');
INSERT INTO chunk_uses VALUES ('long', 'f78c70fe969bac487635c2ab37dc3de6');
INSERT INTO chunks VALUES ('2cf3c9b5b13509e2ae4a5dfc03c1b59a', '\x780195d33b6ac3501844e1adfca80e4633d77ab975914da851b8722248e420e9124c361f0ce987694e79baefb75ad6ef725497eafa39957d8efa12eff77bdee36b7ac4db1cdb7c946d9d73fc2cc7c7b2461d797aeca778ddc652d7b7f6d97c9b5f622c4dca184b37b4fd29fe6f103758378a1bad5b12b764ddcee276b66e8db835d6ad15b7d6ba75e2d659b75edc7aeb3688db60dda030c0d42039781ea040c0130145029e092814f05440b180e7020a063c195034e0d980c2014f07140f783ea87cd0f341e5839e0f2a1ff47c50f9a0e783ca073d1f543ee8f9a0f241cf07950f7a3ea87cd0f341e5839e8fa47c24cf47523e92e723291fe9e9e30f70183f7d');
INSERT INTO chunks VALUES ('f6bb95e4486530c3b997c16cc11fcfd7', '\x780195da4b6a5c491406e1ad5c6a2ccc3df94e4d3df0263429b9cab6c0b2a01edd08a3bd3bbb37108e8940f0939cc9470945bd5f3f6d5f2e4ff77dffd6fefb79fa767ed89eee359fe2e9de671b9fb6cf3f8ff7eb79cbf971fbfef676ba6eafc7f7edf9bc5dceb7fbe5d7f9b4fdfb72fbf1f26b0db6d3f1fdefdf2bf45e71ef557aafbaf71abdd7dc7b9ddeebeebd41ef0df7dea4f7a67aafecf05ed9dd7b41ef857b2fd17bc9bd473e8af351c847713e0af928ce47211fc5f928e4a3381f857c14e7a3908fe27c54f2519d8f4a3eaaf351c947753e2af9a8ce47251fd5f9a8e4a33a1f957c54e7a3928fea7c54f2519d8f4a3eaaf3d1c847733e1af968ce47231fcdf968e4a3391f8d7c34e7a3918fe67c34f2d19c8f463e9af3d1c847733e1af968ce47271fddf9e8e4a33b1f9d7c74e7a3938fee7c74f2d19d8f4e3ebaf3d1c947773e3af9e8ce47271fddf9e8e4a33b1f837c0ce763908fe17c0cf2319c8f413e86f331c8c7703e06f918cec7201fc3f918e463381f837c0ce763908fe17c4cf2319d8f493ea6f331c9c7743e26f998cec7241fd3f998e4633a1f937c4ce763928fe97c4cf2319d8f493ea6f3113b01590bf51fa2d889c85ac8170949ec4e49ecc4642de48d042576272576a2b216f246c212bbd3123b71590b79238189dd89899dc8ac85bb31d04c48338166429a093413d24ca099906602cd8434136826a499403321cd049a096926d04c48338166429a496826493309cd246926a19924cd243493a4998466923493d04c9266129a49d24c4233499a496826493309cd246926a3992ccd643493a5998c66b23483093e64838f8c66b23493d14c9666329ac9d24c4633599ac968264b3319cd646906837cc8221f05cd1469a6a09922cd14fc9c915d3e30ccaf85fbab19d37cc8361f18e7d742de8866649f0f0cf46b216f4433b2d10746fab5703762a60fd9e90343fd5ac81bd18c6cf581b17e2de48df839237b7d60b05f0b79239a91cd3e30daaf85bc11cdc86e1f18eed7c2dd88e93e64bb0f8cf76b216f4433b2df0706fcb59037a219d9f00323fe5ac81bd18cecf881217f2de48d6846b6fcc098bf16ee46ccf9217b7e60d05f0b79239a914d3f30eaaf85bc11cdc8ae1f18f6d742de886664db0f8cfb6b216f4433b2ef0706feb5703762e20fd9f80323ff5ac81bd18cecfc81a17f2de48d6846b6fec0d8bf16f24634237b7f60f05f0b79239a91cd3f30faaf85bb11b37fc8ee1f18fed742de886664fb0f8cff6b216f4433b2ff077e01602de48d68467e0720f04b006b216f44337ff93d80c3c3e19fe3e5e5f8fcf37c3d3cfefe78381c6fb7cbcbf3fdf6ffef87aff7ebededf57c393c1e8e5f5fcf878f8f3f44dbed9a');
INSERT INTO chunks VALUES ('066405ab5dc052cc5a3377ffc3bdd80a', '\x780195d33b6ec3301084e1ab10ac0d43bbd4bb4d9103a48c1b5aa46203b2e8e881c0f0e54323483d98468586fb77dfd30e7e9a6c6febda0dedb91bda6a2cabb2d5a61cdace1eec2d85f8da8774bbfbed7a9e623f5ca2bfe7c97fc579cb5388a3dfa72dffb9a429d85e5c2755511407bbc4ef3daef9cdd3dee2bae683d5f69f4fbba429e6c37d8d4bbe1ad2bcfd953ed2b2f5e66df27931456fbe520aabb9f9873947b3c46d5fe618cccf75bb5c675398e01febd1bc2fa7bd28c6faf50d633c98d35eb920a7bde9eaf6f85f135013aaa6a0a654cd819aa36a25a89554ad02b58aaad5a05653b506d41aaad6825a4bd53a50eba89a200c426a801c380f82400827421009e14c0842219c0a412c8473210886703204d110ce86201cc2e910c443381f8a7c28e743910fe57c28f2a19c0f453e94f3a1c887723e14f950ce87221fcaf950e443391f8a7c28e743910fe57c38e4c3713e1cf2e1381f0ef9702f1fbf05506a52');
INSERT INTO chunks VALUES ('10f7b4a7c15b32e8e9d2442d9fbdac5d', '\x780195da4b6e1b571445d1a910d5268cba55efcb6e1a19446404b4598e14eb177e920886e69e276400dbbb2308e2c1c5e92c14a1536f974fbb5fcf77b779fe563e7e9ebe6dfbdddd2dafa7b8bbd55edaa7dd2f8fc7db65dbadeb61f7c7cbcbe9b27b3abeedbe6cbbf376bd9d9fb7d3ee9f87ebfdc3f308ec4ec7b79fbf97e85e72f732ddcbee5ea17bc5ddab74afba7b8dee3577afd3bdaeeea519eea5d9dd0bba17eede42f716778f7c24e723918fe47c24f2919c8f443e92f391c847723e12f948ce47221fc9f9c8e4233b1f997c64e723938fec7c64f2919d8f4c3eb2f391c947763e32f9c8ce47261fd9f9c8e4233b1f997c64e7a3908fe27c14f2519c8f423e8af351c847713e0af928ce47211fc5f928e4a3381f857c14e7a3908fe27c14f2519c8f4a3eaaf351c947753e2af9a8ce47251fd5f9a8e4a33a1f957c54e7a3928fea7c54f2519d8f4a3eaaf351c947753e1af968ce47231fcdf968e4a3391f8d7c34e7a3918fe67c34f2d19c8f463e9af3d1c847733e1af968ce47231fcdf9e8e4a33b1f9d7c74e7a3938fee7c74f2d19d8f4e3ebaf3d1c947773e3af9e8ce47271fddf9e8e4a33b1f9d7c74e72366023212ea3f443113919190170949cc4e49ccc4642464478212b3931233511909d991b0c4ecb4c44c5c4642762430313b3131139991701d03cd8434136826a499403321cd049a096926d04c48338166429a093413d24ca099906602cd8434136826a49905cd2cd2cc826616696641338b34b3a099459a59d0cc22cd2c686691661634b348330b9a59a49905cd2cd2cc82661669664533ab34b3a299559a59d1cc2acde0041f72838f15cdacd2cc8a665669664533ab34b3a299559a59d1cc2acdac6866956670900fb9c8474233499a4968264933099f3372970f1ce647c27d6bc6693ee4361f38ce8f84ec8866e43e1f38d08f84ec8866e4461f38d28f84eb88337dc89d3e70a81f09d911cdc8ad3e70ac1f09d9119f3372af0f1cec474276443372b30f1ced474276443372b70f1cee47c275c4e93ee4761f38de8f84ec8866e47e1f38e08f84ec8866e4861f38e28f84ec8866e48e1f38e48f84ec8866e4961f38e68f84eb88737ec83d3f70d01f09d911cdc84d3f70d41f09d911cdc85d3f70d81f09d911cdc86d3f70dc1f09d911cdc87d3f70e01f09d71127fe901b7fe0c83f12b2239a913b7fe0d03f12b2239a915b7fe0d83f12b2239a917b7fe0e03f12b2239a919b7fe0e83f12ae23cefe2177ffc0e17f2464473423b7ffc0f17f2464473423f7ffc017004642764433f21d80c0970046427644333ff91ec0f4fe793f3d1dfffdfdfaf27d7bbe4c873cefa7cbd7fbede9381d7e4cd7b7d76d3a4c2f5ffedcbe5ea7fdf47a7e79ddced7876d247f4c8fdbdfdbe3c72fdbf3ed693afc366dc7cbdb48dd1fcfa7e9f3fbfb7e3a6f7fdd1ecedbe9e3c3ffd3e3cfefff01253e03d4');
INSERT INTO chunks VALUES ('6f4d3633d11e7f20a15bfcea3cf5857a', '\x780195d3bf6e833010c7f157b13ca3883b0301c676e843348b838f06953f29065551d477afa356953afd748b07dfdd77fbdc6de7c7d1b6b6aa5c579f9baeeec94b704dc3de399bd96909f29877cb74f5db701ea5ed2ee2af69e4df64ded22848eff7714b3f97650cb6a5a22cea3ccf33bbcac72e31eddced2431a68368dbd7bb5d9751d261bcc54da674d72df3f6d37a12f33ecce160bfb2bfb53dcafa6fe979f4e9cfe4ad795b9610cde46fe62c66956d5f6709e673d82ec36c7213fc2d1ecccb7adaf3bcaf1e6fe82533a7bd74814efbb1a9ea83f9ad11a891aac6a0c6aa9a0335a7aa15a056a86a25a895aa5a056a95aa7604b5a3aa56835aadaa35a0d6a86a8430905203e4a0f3400804e9441022413a138450904e052116a473410806e96410a2413a1b8470904e07211ea4f3c1c807eb7c30f2c13a1f8c7cb0ce07231facf3c1c807eb7c30f2c13a1f8c7cb0ce07231facf3c1c807eb7c30f2c13a1f0ef9703a1f0ef9703a1f0ef9700f1fdfa76c7592');
INSERT INTO chunks VALUES ('107e7cead90ababfd82684c7b0e3aba1', '\x780195db3d6fe3561484e1bf42b0160c9efb7ddda648caf4f122e05af446595b74280a1bc1f07fcf713645ba77a7310c6178302e1ec8f0c8b7cbddf0f3f6709da6a7f2f1f5f8b41c86876b8e477bb8d65edaddf0d3f37cbd2c438cf7c397753d5e8697f9367c5e866dd9afdb79390edf4efb1fa7b30786e37cfbf17b89ee25ed5ea67b59bb57e85ed1ee55ba57b57b8dee35ed5ea77b5dba9726b89726ed9ed13dd3ee05ba17b47be423693e12f9489a8f443e92e623918fa4f948e423693e12f9489a8f443e92e623938facf9c8e4236b3e32f9c89a8f4c3eb2e623938facf9c8e4236b3e32f9c89a8f4c3eb2e623938facf9c8e4236b3e0af9289a8f423e8ae6a3908fa2f928e4a3683e0af9289a8f423e8ae6a3908fa2f928e4a3683e0af9289a8f423e8ae6a3928faaf9a8e4a36a3e2af9a89a8f4a3eaae6a3928faaf9a8e4a36a3e2af9a89a8f4a3eaae6a3928faaf9a8e4a36a3e1af9689a8f463e9ae6a3918fa6f968e4a3693e1af9689a8f463e9ae6a3918fa6f968e4a3693e1af9689a8f463e9ae6a3938faef9e8e4a36b3e3af9e89a8f4e3ebae6a3938faef9e8e4a36b3e3af9e89a8f4e3ebae6a3938faef9e8e4a36b3e6c22209e90fe42641311f184789190d8a429b189987842ec48506cd2a4d844543c2176242c36695a6c222e9e103b12189b34313611194f681d0dcd9868c6d08c89660ccd9868c6d08c89660ccd9868c6d08c89660ccd9868c6d08c89660ccd9868c6d08c8966029a09a2998066826826a099209a0968268866029a09a2998066826826a099209a0968268866029a09a2998066826826a299289a8968268a66229a89a2199ce04ddce02da299289a8968268a66229a89a2998866a26826a299289a8968268a667090377191b78466926826a199249a49f83e23eef286c3bc27b4df9a719a37719b371ce73d21764433e23e6f38d07b42ec8866c48dde70a4f784d611677a13777ac3a1de13624734236ef58663bd27c48ef83e23eef58683bd27c48e6846dcec0d477b4f881dd18cb8db1b0ef79ed03ae2746fe2766f38de7b42ec8866c4fdde70c0f784d811cd881bbee188ef09b1239a11777cc321df13624734236ef98663be27b48e38e79bb8e71b0efa9e103ba21971d3371cf53d21764433e2ae6f38ec7b42ec8866c46ddf70dcf784d811cd88fbbee1c0ef09ad234efc266efc8623bf27c48e6846dcf90d877e4f881dd18cb8f51b8efd9e103ba21971ef371cfc3d21764433e2e66f38fa7b42eb88b3bf89bbbfe1f0ef09b1239a11b77fc3f1df1362473423eeff861f00f084d811cd889f0130fc108027c48e68e6073f0730be7f3a8c2ff3dfbfefebd7e57c19eff37418f7757df66f7f7b1bcff3cb32de8f977d7dfc3a1ec6e37279dc4eaffb693dfbabbfacdffcbfa4ceb7617d1ae6f370da979761de96c1ff4beadf07eefc89d779f313fbb2f9bdb7713e1e4f1f0fcfcfbf6eebebb2eda7c55f7f9a9f2f8b47fff7d2dbf871ede391fdf6fabdc1763a7f19dfdf0fe3b6fc753d6dcbd10b7e4ff94ff05f6afdfce7f2b87bead3fbfb3ff9812806');
INSERT INTO chunks VALUES ('87f44762b812638c75f95a673632a1a8', '\x780195d3bb6ec3300c85e1571134078148f93eb6431fa259148b6e8cfa925a368a20e8bbd7418b029d0eb86810c97ffbeeb60dc3601b5b14beadce755b673545ee0aefa4f4f660c739ca63decee335acfd7990a6bd48b8eea3f026d3ba8fa274611bd6fde7320fd136941579e69c3bd8453e3649fbcedd8e92d27e906cf37ab7cb3cc87e986e699571bf6be769fd693d8979efa778b45f87bfb52dc9f26fe97908fb9f718d799be798cc186ee62c6691755b2689e6b35f2ffd649c89e1968ee665396dce75c5e38d9d1ccc69cb7da4d356d6457534bf35023552d518d45855f3a0e655b50cd432552d07b55c552b40ad50d54a502b55b50ad42a55ad06b55a55238481941a20079d0742204827821009d299208482742a08b1209d0b4230482783100dd2d9208483743a08f1209d0f463e58e783910fd6f960e483753e18f9609d0f463e58e783910fd6f960e483753e18f9609d0f463e58e783910fd6f9f0c887d7f9f0c887d7f9f0c8877ff8f806b6dc7534');
INSERT INTO chunks VALUES ('4c11375a01aabc244f6774ca66597eee', '\x780195dacb4e23571485e15729d518b56a9faa7363da833c44dc420e767750004bbea88510ef9e83924132fafb9f200ccbdb6bf2c988e5b7cb97e9b7f3eeb62cdfcbe7d7c3f7e3ddb4bbe5f510bb5beda57d99be3eef6f97e3b4aef7d38fd3e970995ef66fd31fc7e97cbcdeceafc7c3f4f3e9fae7d3eb084c87fddbafdfdbe8dee6ee65ba97ddbd42f78abb57e95e75f71add6bee5ea77b5ddddb16b8b72dee5ed0bd70f712dd4bee1ef9d89c8f8d7c6ccec7463e36e763231f9bf3b1918fcdf9d8c8c7e67c6ce463733e32f9c8ce47261fd9f9c8e4233b1f997c64e723938fec7c64f2919d8f4c3eb2f391c947763e32f9c8ce47261fd9f928e4a3381f857c14e7a3908fe27c14f2519c8f423e8af351c847713e0af928ce47211fc5f928e4a3381f857c14e7a3928fea7c54f2519d8f4a3eaaf351c947753e2af9a8ce47251fd5f9a8e4a33a1f957c54e7a3928fea7c54f2519d8f463e9af3d1c847733e1af968ce47231fcdf968e4a3391f8d7c34e7a3918fe67c34f2d19c8f463e9af3d1c847733e3af9e8ce47271fddf9e8e4a33b1f9d7c74e7a3938fee7c74f2d19d8f4e3ebaf3d1c947773e3af9e8ce47271fddf98885808c84fa0f512c446424e44542128b53120b311909d991a0c4e2a4c44254464276242cb1382db1109791901d094c2c4e4c2c4466245cc7403321cd049a096926d04c48338166429a093413d24ca099906602cd8434136826a499403321cd049a096926a19924cd243493a4998466923493d04c9266129a49d24c4233499a496826493309cd246926a19924cd243493a49915cdacd2cc8a665669664533ab3483137cc80d3e5634b34a332b9a59a59915cdacd2cc8a665669664533ab34b3a299559ac1413ee4221f1b9ad9a4990dcd6cd2cc86ef3372970f1ce647c2fdd58cd37cc86d3e709c1f09d911cdc87d3e70a01f09d911cdc88d3e70a41f09d71167fa903b7de0503f12b2239a915b7de0583f12b223becfc8bd3e70b01f09d911cdc8cd3e70b41f09d911cdc8dd3e70b81f09d711a7fb90db7de0783f12b2239a91fb7de0803f12b2239a911b7ee0883f12b2239a913b7ee0903f12b2239a915b7ee0983f12ae23cef921f7fcc0417f246447342337fdc0517f246447342377fdc0617f2464473423b7fdc0717f2464473423f7fdc0817f245c479cf8436efc8123ff48c88e6846eefc8143ff48c88e68466efd8163ff48c88e6846eefd8183ff48c88e68466efe81a3ff48b88e38fb87dcfd0387ff91901dd18cdcfe03c7ff91901dd18cdcff033f003012b2239a919f0108fc10c048c88e68e6173f07307fdcbdcfe7d3f371be9ff797cbd3e5ba7fbdce77f3e3e9f57a1cdfddcfe3c1f5747a7e78dc3f3f5fe6fbdfdfe7a7c3f8f1e7c387f4b08c5fbfee5f3e9f7eb99e1eff1a0ff7e71fb797f1dc119edf77f3d3f5f8b29befa7dd7c7e3beee68ff9e3db7f5ef3f3f4ff5e6efdf7f5fe39f837658c0f5c');
INSERT INTO chunks VALUES ('f78c70fe969bac487635c2ab37dc3de6', '\x78014d8f310ec2300c45af1279ae100b4b4fc0c88e2a641217853671718ca0aa72775ccac0667dbdf7f5ed07a85d0309df17e5817281f6b06f4099473bcf0b644c042d14653f4003818a973869e46ce9915f2e619e1df70eb38b4ac9a1908bd97d859d19138a552889f52d8021c455c6f1243c916824cb7b1c0b19fa172db0b6ad8aced3b64062be41ad0d083d9e5128d8c08db20f7e145fefe4d5a8aed60fc4264cd9');
INSERT INTO commits VALUES ('6f4310fd40bad2c9', 198, 1798563624.8223352);
INSERT INTO commits VALUES ('e03db950555848ab', 13, 1798563627.6164963);
INSERT INTO definitions VALUES ('fdf794a53b3305bbbc53aea3014ed088', '{"id":"shop","name":"A shop''s replies","metadata":{"team":"support"},"budget":0.05,"daily_budget":100.0,"variables":{"tone":"kind"},"models":{"cheap":{"model":"compatible:cheap","base_url":"http://localhost:9","price":{"input":"1","output":"2"},"max_tokens":50},"strong":{"model":"compatible:big","base_url":"http://localhost:9","price":{"input":"10","output":"20"},"max_tokens":50}},"routers":{"by-level":{"by":"sort.level","choices":{"easy":"cheap","hard":"strong"}}},"tools":{"stock":{"call":"tests.released.shop:stock"}},"state":{"json":{"type":"object","properties":{"notes":{"type":"array"}}}},"reducers":{"notes":"append"},"steps":[{"model":"cheap","output_schema":{"json":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}},"id":"sort","input":"Sort: {{.input}}"},{"model":"cheap","id":"note","depends_on":["sort"],"input":"Note {{item}}","for_each":"[''a'', ''b'']","writes":["notes"]},{"model":"by-level","instructions":"Be {{.tone}}.","tools":["stock"],"memory":5,"id":"reply","depends_on":["sort","note"],"input":"{{.input}}"},{"id":"review","depends_on":["reply"],"approval":"Send {{.reply}}?","when":"''refund'' in input"}],"output":{"response":"{{.reply}}","notes":"{{.state.notes}}"},"file":"/tmp/bakery/shop.yaml","folder":"/tmp/bakery"}');
INSERT INTO definitions VALUES ('80837018a89e02c90f7f133495f89fab', '{"id":"count","models":{"cheap":{"model":"compatible:cheap","base_url":"http://localhost:9","price":{"input":"1","output":"2"},"max_tokens":50},"strong":{"model":"compatible:big","base_url":"http://localhost:9","price":{"input":"10","output":"20"},"max_tokens":50}},"steps":[{"model":"strong","id":"echo","input":"Count {{.input.n}}"}],"file":"/tmp/bakery/count.yaml","folder":"/tmp/bakery"}');
INSERT INTO definitions VALUES ('1d160cbb91bae69bdd140cd121664549', '{"id":"optimize:count","models":{"cheap":{"model":"compatible:cheap","base_url":"http://localhost:9","price":{"input":"1","output":"2"},"max_tokens":50},"strong":{"model":"compatible:big","base_url":"http://localhost:9","price":{"input":"10","output":"20"},"max_tokens":50}},"steps":[{"model":"strong","id":"echo","input":"Count {{.input.n}}"}],"file":"/tmp/bakery/count.yaml","folder":"/tmp/bakery"}');
INSERT INTO definitions VALUES ('7381f2033924805e6378702d7797d3ed', '{"id":"optimize:count","models":{"cheap":{"model":"compatible:cheap","base_url":"http://localhost:9","price":{"input":"1","output":"2"},"max_tokens":50},"strong":{"model":"compatible:big","base_url":"http://localhost:9","price":{"input":"10","output":"20"},"max_tokens":50}},"steps":[{"model":"cheap","id":"echo","input":"Count {{.input.n}}"}],"file":"/tmp/bakery/count.yaml","folder":"/tmp/bakery","overrides":{"assign":{"echo":"cheap"}}}');
INSERT INTO definitions VALUES ('7c6eace82cff334fbab5a3e2d14bf571', '{"id":"optimize:count","models":{"cheap":{"model":"compatible:cheap","base_url":"http://localhost:9","price":{"input":"1","output":"2"},"max_tokens":50},"strong":{"model":"compatible:big","base_url":"http://localhost:9","price":{"input":"10","output":"20"},"max_tokens":50}},"steps":[{"model":{"cascade":["cheap","strong"]},"id":"echo","input":"Count {{.input.n}}"}],"file":"/tmp/bakery/count.yaml","folder":"/tmp/bakery","overrides":{"assign":{"echo":{"cascade":["cheap","strong"]}}}}');
INSERT INTO events VALUES ('completed', 1, 1798563621.355674, 'run_created', '', '{"input":"Any rye?","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('completed', 2, 1798563621.3557131, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":50000000}');
INSERT INTO events VALUES ('completed', 3, 1798563621.3683293, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('completed', 4, 1798563621.5470264, 'call_started', 'sort', '{"call":"663c8b9c4ab2a28055715","model":"compatible:cheap","agent":"default","hold":544000,"request":{"messages":[{"role":"user","content":"Sort: Any rye?"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('completed', 5, 1798563621.564963, 'call_finished', 'sort', '{"call":"663c8b9c4ab2a28055715","model":"compatible:cheap","cost":14000,"estimated":false,"usage":{"input_tokens":4,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"6dc70ab75ceca790e251eef6989c4e26","n":0,"reply":{"text":"{\"level\": \"easy\"}","finish":"stop"}}');
INSERT INTO events VALUES ('completed', 6, 1798563621.578365, 'step_finished', 'sort', '{"status":"completed","output":{"level":"easy"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('completed', 7, 1798563621.589167, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('completed', 8, 1798563621.5893695, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('completed', 9, 1798563621.58942, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('completed', 10, 1798563621.593958, 'call_started', 'note[0]', '{"call":"663c8b9c562c8d85693e2","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('completed', 11, 1798563621.5942283, 'call_started', 'note[1]', '{"call":"663c8b9c5641875c51340","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('completed', 12, 1798563621.6088254, 'call_finished', 'note[0]', '{"call":"663c8b9c562c8d85693e2","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('completed', 13, 1798563621.6089764, 'call_finished', 'note[1]', '{"call":"663c8b9c5641875c51340","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('completed', 14, 1798563621.6113198, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('completed', 15, 1798563621.6114914, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('completed', 16, 1798563621.6116734, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('completed', 17, 1798563621.611803, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('completed', 18, 1798563621.62691, 'routed', 'reply', '{"router":"by-level","model":"compatible:cheap","reason":"sort.level is ''easy''"}');
INSERT INTO events VALUES ('completed', 19, 1798563621.6402042, 'call_started', 'reply', '{"call":"663c8b9c6175ca20fcc3c","model":"compatible:cheap","agent":"default","hold":1177000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Any rye?"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('completed', 20, 1798563621.6432323, 'call_finished', 'reply', '{"call":"663c8b9c6175ca20fcc3c","model":"compatible:cheap","cost":12000,"estimated":false,"usage":{"input_tokens":4,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"54c10461c8919f4432be62f62ae44e82","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('completed', 21, 1798563621.6529617, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('completed', 22, 1798563621.6541908, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('completed', 23, 1798563621.6568012, 'call_started', 'reply', '{"call":"663c8b9c65859255f5adb","model":"compatible:cheap","agent":"default","hold":1283000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Any rye?"},{"role":"assistant","content":"","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]},{"role":"tool","content":"3","tool":"stock"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('completed', 24, 1798563621.668835, 'call_finished', 'reply', '{"call":"663c8b9c65859255f5adb","model":"compatible:cheap","cost":9000,"estimated":false,"usage":{"input_tokens":5,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"6443a3a3031d4d27e252f1c20cc7c8d8","n":0,"reply":{"text":"3 left","finish":"stop"}}');
INSERT INTO events VALUES ('completed', 25, 1798563621.6729505, 'step_finished', 'reply', '{"status":"completed","output":"3 left","model":"compatible:cheap"}');
INSERT INTO events VALUES ('completed', 26, 1798563621.6741326, 'step_finished', 'review', '{"status":"skipped","output":null,"reason":"`''refund'' in input` is false"}');
INSERT INTO events VALUES ('completed', 27, 1798563621.6744335, 'run_stopped', '', '{"status":"completed","output":{"response":"3 left","notes":["NOTE A","NOTE B"]},"error":null,"state":{"notes":["NOTE A","NOTE B"]}}');
INSERT INTO events VALUES ('long', 1, 1798563621.7839596, 'run_created', '', '@2cf3c9b5b13509e2ae4a5dfc03c1b59a f6bb95e4486530c3b997c16cc11fcfd7');
INSERT INTO events VALUES ('long', 2, 1798563621.784026, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":1000000000}');
INSERT INTO events VALUES ('long', 3, 1798563621.7843502, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('long', 4, 1798563621.789684, 'call_started', 'sort', '@066405ab5dc052cc5a3377ffc3bdd80a 10f7b4a7c15b32e8e9d2442d9fbdac5d');
INSERT INTO events VALUES ('long', 5, 1798563621.8012733, 'call_finished', 'sort', '{"call":"663c8b9c85f4548274c89","model":"compatible:cheap","cost":3357000,"estimated":false,"usage":{"input_tokens":3347,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"4701ae7f9b70f0af08992b93d3913ef1","n":0,"reply":{"text":"{\"level\": \"easy\"}","finish":"stop"}}');
INSERT INTO events VALUES ('long', 6, 1798563621.8027544, 'step_finished', 'sort', '{"status":"completed","output":{"level":"easy"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('long', 7, 1798563621.8029714, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('long', 8, 1798563621.803944, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('long', 9, 1798563621.8039849, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('cancelled', 6, 1798563622.4409873, 'step_finished', 'sort', '{"status":"completed","output":{"level":"hard"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('long', 10, 1798563621.8128636, 'call_started', 'note[0]', '{"call":"663c8b9c8ba05d0d7ddd4","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('long', 11, 1798563621.813059, 'call_started', 'note[1]', '{"call":"663c8b9c8baf6d3849b9d","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('long', 12, 1798563621.8153923, 'call_finished', 'note[0]', '{"call":"663c8b9c8ba05d0d7ddd4","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('long', 13, 1798563621.8155308, 'call_finished', 'note[1]', '{"call":"663c8b9c8baf6d3849b9d","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('long', 14, 1798563621.825409, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('long', 15, 1798563621.825631, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('long', 16, 1798563621.825791, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('long', 17, 1798563621.8259017, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('long', 18, 1798563621.8268065, 'routed', 'reply', '{"router":"by-level","model":"compatible:cheap","reason":"sort.level is ''easy''"}');
INSERT INTO events VALUES ('long', 19, 1798563621.8270774, 'call_started', 'reply', '@6f4d3633d11e7f20a15bfcea3cf5857a 107e7cead90ababfd82684c7b0e3aba1');
INSERT INTO events VALUES ('long', 20, 1798563621.83885, 'call_finished', 'reply', '{"call":"663c8b9c8f1aed3992a33","model":"compatible:cheap","cost":3355000,"estimated":false,"usage":{"input_tokens":3347,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"fae2942b22e41b9e3a1a5ec30aada3b7","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('long', 21, 1798563621.8449385, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('long', 22, 1798563621.8485281, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('long', 23, 1798563621.849482, 'call_started', 'reply', '@87f44762b812638c75f95a673632a1a8 4c11375a01aabc244f6774ca66597eee f78c70fe969bac487635c2ab37dc3de6');
INSERT INTO events VALUES ('long', 24, 1798563621.8561728, 'call_finished', 'reply', '{"call":"663c8b9c9491d2f630e73","model":"compatible:cheap","cost":3351000,"estimated":false,"usage":{"input_tokens":3347,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"3774ee79203453c71695bbbd7da138fe","n":0,"reply":{"text":"3 left","finish":"stop"}}');
INSERT INTO events VALUES ('long', 25, 1798563621.8610992, 'step_finished', 'reply', '{"status":"completed","output":"3 left","model":"compatible:cheap"}');
INSERT INTO events VALUES ('long', 26, 1798563621.8613296, 'step_finished', 'review', '{"status":"skipped","output":null,"reason":"`''refund'' in input` is false"}');
INSERT INTO events VALUES ('long', 27, 1798563621.861539, 'run_stopped', '', '{"status":"completed","output":{"response":"3 left","notes":["NOTE A","NOTE B"]},"error":null,"state":{"notes":["NOTE A","NOTE B"]}}');
INSERT INTO events VALUES ('over_budget', 1, 1798563621.9834154, 'run_created', '', '{"input":"A refund?","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('over_budget', 2, 1798563621.983435, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":2000000}');
INSERT INTO events VALUES ('over_budget', 3, 1798563621.983696, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('over_budget', 4, 1798563622.010004, 'call_started', 'sort', '{"call":"663c8b9cbbc07325719fb","model":"compatible:cheap","agent":"default","hold":545000,"request":{"messages":[{"role":"user","content":"Sort: A refund?"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('over_budget', 5, 1798563622.0279274, 'call_finished', 'sort', '{"call":"663c8b9cbbc07325719fb","model":"compatible:cheap","cost":14000,"estimated":false,"usage":{"input_tokens":4,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"cd91584af32cc0da0156f030c40c6802","n":0,"reply":{"text":"{\"level\": \"hard\"}","finish":"stop"}}');
INSERT INTO events VALUES ('over_budget', 6, 1798563622.0294878, 'step_finished', 'sort', '{"status":"completed","output":{"level":"hard"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('over_budget', 7, 1798563622.029733, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('over_budget', 8, 1798563622.0303717, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('over_budget', 9, 1798563622.0304089, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('over_budget', 10, 1798563622.0444114, 'call_started', 'note[0]', '{"call":"663c8b9cc427390e7591f","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('over_budget', 11, 1798563622.0446165, 'call_started', 'note[1]', '{"call":"663c8b9cc436aaaac59be","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('over_budget', 12, 1798563622.0507705, 'call_finished', 'note[0]', '{"call":"663c8b9cc427390e7591f","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('over_budget', 13, 1798563622.0509045, 'call_finished', 'note[1]', '{"call":"663c8b9cc436aaaac59be","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('over_budget', 14, 1798563622.068282, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('over_budget', 15, 1798563622.0684228, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('over_budget', 16, 1798563622.0685892, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('over_budget', 17, 1798563622.0686965, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('over_budget', 18, 1798563622.0706365, 'routed', 'reply', '{"router":"by-level","model":"compatible:big","reason":"sort.level is ''hard''"}');
INSERT INTO events VALUES ('over_budget', 19, 1798563622.092614, 'step_finished', 'reply', '{"status":"over_budget","output":null}');
INSERT INTO events VALUES ('cancelled', 7, 1798563622.44117, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('cancelled', 8, 1798563622.4413173, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('over_budget', 20, 1798563622.1516938, 'run_stopped', '', '{"status":"over_budget","output":null,"error":"$0.000026 of the budget of $0.002 is spent, and the next call may cost up to $0.0118. To go on it needs a budget of at least $0.0119","state":{"notes":["NOTE A","NOTE B"]},"needed":11900000}');
INSERT INTO events VALUES ('waiting', 1, 1798563622.2378533, 'run_created', '', '{"input":"A refund, please","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('waiting', 2, 1798563622.2378728, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":50000000}');
INSERT INTO events VALUES ('waiting', 3, 1798563622.238114, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('waiting', 4, 1798563622.2415786, 'call_started', 'sort', '{"call":"663c8b9cf44b1f1ce3f52","model":"compatible:cheap","agent":"default","hold":552000,"request":{"messages":[{"role":"user","content":"Sort: A refund, please"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('waiting', 5, 1798563622.2498431, 'call_finished', 'sort', '{"call":"663c8b9cf44b1f1ce3f52","model":"compatible:cheap","cost":16000,"estimated":false,"usage":{"input_tokens":6,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"66bda2abd725bad904f7a6faaf77bb63","n":0,"reply":{"text":"{\"level\": \"hard\"}","finish":"stop"}}');
INSERT INTO events VALUES ('waiting', 6, 1798563622.2543862, 'step_finished', 'sort', '{"status":"completed","output":{"level":"hard"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('waiting', 7, 1798563622.25458, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('waiting', 8, 1798563622.2547293, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('waiting', 9, 1798563622.25476, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('waiting', 10, 1798563622.2681372, 'call_started', 'note[0]', '{"call":"663c8b9cfac67a0f9beef","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('waiting', 11, 1798563622.2683158, 'call_started', 'note[1]', '{"call":"663c8b9cfad5906e832ba","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('waiting', 12, 1798563622.270348, 'call_finished', 'note[0]', '{"call":"663c8b9cfac67a0f9beef","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('waiting', 13, 1798563622.2704504, 'call_finished', 'note[1]', '{"call":"663c8b9cfad5906e832ba","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('waiting', 14, 1798563622.276463, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('waiting', 15, 1798563622.276602, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('waiting', 16, 1798563622.2767344, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('waiting', 17, 1798563622.2768073, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('waiting', 18, 1798563622.280005, 'routed', 'reply', '{"router":"by-level","model":"compatible:big","reason":"sort.level is ''hard''"}');
INSERT INTO events VALUES ('waiting', 19, 1798563622.2801895, 'call_started', 'reply', '{"call":"663c8b9cfdbabfbb308ef","model":"compatible:big","agent":"default","hold":11850000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"A refund, please"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('waiting', 20, 1798563622.2965302, 'call_finished', 'reply', '{"call":"663c8b9cfdbabfbb308ef","model":"compatible:big","cost":140000,"estimated":false,"usage":{"input_tokens":6,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"86570ac92eedf8ddff99127d7fef2077","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('waiting', 21, 1798563622.3042984, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('waiting', 22, 1798563622.306353, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('waiting', 23, 1798563622.3088794, 'call_started', 'reply', '{"call":"663c8b9d04b94b9e828bc","model":"compatible:big","agent":"default","hold":12910000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"A refund, please"},{"role":"assistant","content":"","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]},{"role":"tool","content":"3","tool":"stock"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('waiting', 24, 1798563622.3252673, 'call_finished', 'reply', '{"call":"663c8b9d04b94b9e828bc","model":"compatible:big","cost":110000,"estimated":false,"usage":{"input_tokens":7,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a93352af5d39bf91d1ec6e24ba79e16c","n":0,"reply":{"text":"3 left","finish":"stop"}}');
INSERT INTO events VALUES ('waiting', 25, 1798563622.3267474, 'step_finished', 'reply', '{"status":"completed","output":"3 left","model":"compatible:big"}');
INSERT INTO events VALUES ('waiting', 26, 1798563622.3269444, 'step_started', 'review', '{"kind":"approval"}');
INSERT INTO events VALUES ('waiting', 27, 1798563622.3276677, 'approval_requested', 'review', '{"id":"76c77a240d","text":"Send 3 left?","key":"025dd51df416ddee78c7eb1b33ee79ad"}');
INSERT INTO events VALUES ('waiting', 28, 1798563622.3277209, 'step_finished', 'review', '{"status":"waiting","output":null,"asked":["76c77a240d"]}');
INSERT INTO events VALUES ('waiting', 29, 1798563622.3278956, 'run_stopped', '', '{"status":"waiting","output":null,"error":null,"state":{"notes":["NOTE A","NOTE B"]}}');
INSERT INTO events VALUES ('cancelled', 1, 1798563622.4207652, 'run_created', '', '{"input":"Another refund","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('cancelled', 2, 1798563622.4207842, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":50000000}');
INSERT INTO events VALUES ('cancelled', 3, 1798563622.4211147, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('cancelled', 4, 1798563622.4248273, 'call_started', 'sort', '{"call":"663c8b9d21083961d6d1d","model":"compatible:cheap","agent":"default","hold":550000,"request":{"messages":[{"role":"user","content":"Sort: Another refund"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('cancelled', 5, 1798563622.4321496, 'call_finished', 'sort', '{"call":"663c8b9d21083961d6d1d","model":"compatible:cheap","cost":15000,"estimated":false,"usage":{"input_tokens":5,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"bafe4d7e3465a7b18332694770c3fa7f","n":0,"reply":{"text":"{\"level\": \"hard\"}","finish":"stop"}}');
INSERT INTO events VALUES ('cancelled', 9, 1798563622.4413471, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('cancelled', 10, 1798563622.4485958, 'call_started', 'note[0]', '{"call":"663c8b9d26d5620b931f7","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('cancelled', 11, 1798563622.4487817, 'call_started', 'note[1]', '{"call":"663c8b9d26e4a27efa5b8","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('cancelled', 12, 1798563622.456709, 'call_finished', 'note[0]', '{"call":"663c8b9d26d5620b931f7","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('cancelled', 13, 1798563622.4568136, 'call_finished', 'note[1]', '{"call":"663c8b9d26e4a27efa5b8","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('cancelled', 14, 1798563622.465443, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('cancelled', 15, 1798563622.4655702, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('cancelled', 16, 1798563622.4657009, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('cancelled', 17, 1798563622.465776, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('cancelled', 18, 1798563622.4684522, 'routed', 'reply', '{"router":"by-level","model":"compatible:big","reason":"sort.level is ''hard''"}');
INSERT INTO events VALUES ('cancelled', 19, 1798563622.4686718, 'call_started', 'reply', '{"call":"663c8b9d2bbe79f27f495","model":"compatible:big","agent":"default","hold":11830000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Another refund"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('cancelled', 20, 1798563622.4841514, 'call_finished', 'reply', '{"call":"663c8b9d2bbe79f27f495","model":"compatible:big","cost":140000,"estimated":false,"usage":{"input_tokens":6,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"de165063f37073de6a6e9be40a639773","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('cancelled', 21, 1798563622.4856956, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('cancelled', 22, 1798563622.4926891, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('cancelled', 23, 1798563622.4935784, 'call_started', 'reply', '{"call":"663c8b9d31d1c1741fcc7","model":"compatible:big","agent":"default","hold":12890000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Another refund"},{"role":"assistant","content":"","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]},{"role":"tool","content":"3","tool":"stock"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('cancelled', 24, 1798563622.500108, 'call_finished', 'reply', '{"call":"663c8b9d31d1c1741fcc7","model":"compatible:big","cost":100000,"estimated":false,"usage":{"input_tokens":6,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"acd2a8ba4e7bb8c58ac47012a7c96f46","n":0,"reply":{"text":"3 left","finish":"stop"}}');
INSERT INTO events VALUES ('cancelled', 25, 1798563622.504473, 'step_finished', 'reply', '{"status":"completed","output":"3 left","model":"compatible:big"}');
INSERT INTO events VALUES ('cancelled', 26, 1798563622.504659, 'step_started', 'review', '{"kind":"approval"}');
INSERT INTO events VALUES ('cancelled', 27, 1798563622.5053582, 'approval_requested', 'review', '{"id":"76c77a240d","text":"Send 3 left?","key":"a62e953f1a46aee693884ce0212d7b28"}');
INSERT INTO events VALUES ('cancelled', 28, 1798563622.5054052, 'step_finished', 'review', '{"status":"waiting","output":null,"asked":["76c77a240d"]}');
INSERT INTO events VALUES ('cancelled', 29, 1798563622.5055447, 'run_stopped', '', '{"status":"waiting","output":null,"error":null,"state":{"notes":["NOTE A","NOTE B"]}}');
INSERT INTO events VALUES ('cancelled', 30, 1798563622.5842037, 'run_stopped', '', '{"status":"cancelled","error":null,"unattended":true}');
INSERT INTO events VALUES ('turn', 1, 1798563622.662641, 'run_created', '', '{"input":"My name is on the order","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('turn', 2, 1798563622.66266, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":"c","budget":50000000}');
INSERT INTO events VALUES ('turn', 3, 1798563622.69235, 'turn_recalled', '', '{"history":[],"kept":{}}');
INSERT INTO events VALUES ('turn', 4, 1798563622.6926312, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('turn', 5, 1798563622.7013195, 'call_started', 'sort', '{"call":"663c8b9d6488389c41d27","model":"compatible:cheap","agent":"default","hold":559000,"request":{"messages":[{"role":"user","content":"Sort: My name is on the order"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('turn', 6, 1798563622.708179, 'call_finished', 'sort', '{"call":"663c8b9d6488389c41d27","model":"compatible:cheap","cost":18000,"estimated":false,"usage":{"input_tokens":8,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"94acab07dedcca0ec214a8aed5172328","n":0,"reply":{"text":"{\"level\": \"easy\"}","finish":"stop"}}');
INSERT INTO events VALUES ('turn', 7, 1798563622.71735, 'step_finished', 'sort', '{"status":"completed","output":{"level":"easy"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('turn', 8, 1798563622.7175727, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('turn', 9, 1798563622.7177355, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('turn', 10, 1798563622.717767, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('turn', 11, 1798563622.7246146, 'call_started', 'note[0]', '{"call":"663c8b9d6a37b7cc174e2","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('turn', 12, 1798563622.7250416, 'call_started', 'note[1]', '{"call":"663c8b9d6a55e9b971d1a","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('turn', 13, 1798563622.73079, 'call_finished', 'note[0]', '{"call":"663c8b9d6a37b7cc174e2","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 7, 1798563624.3092408, 'run_stopped', '', '{"status":"completed","output":"COUNT 10","error":null}');
INSERT INTO events VALUES ('turn', 14, 1798563622.7308998, 'call_finished', 'note[1]', '{"call":"663c8b9d6a55e9b971d1a","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('turn', 15, 1798563622.7441745, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('turn', 16, 1798563622.7443056, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('turn', 17, 1798563622.744437, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('turn', 18, 1798563622.7445257, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('turn', 19, 1798563622.7456002, 'routed', 'reply', '{"router":"by-level","model":"compatible:cheap","reason":"sort.level is ''easy''"}');
INSERT INTO events VALUES ('turn', 20, 1798563622.7458007, 'call_started', 'reply', '{"call":"663c8b9d6f6709e9dbf08","model":"compatible:cheap","agent":"default","hold":1192000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"My name is on the order"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('turn', 21, 1798563622.7647133, 'call_finished', 'reply', '{"call":"663c8b9d6f6709e9dbf08","model":"compatible:cheap","cost":16000,"estimated":false,"usage":{"input_tokens":8,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"03fb197b2ac22d628df44ca9374428e8","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('turn', 22, 1798563622.766122, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('turn', 23, 1798563622.7671435, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('turn', 24, 1798563622.7690265, 'call_started', 'reply', '{"call":"663c8b9d7512404543ff5","model":"compatible:cheap","agent":"default","hold":1298000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"My name is on the order"},{"role":"assistant","content":"","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]},{"role":"tool","content":"3","tool":"stock"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('turn', 25, 1798563622.7804644, 'call_finished', 'reply', '{"call":"663c8b9d7512404543ff5","model":"compatible:cheap","cost":12000,"estimated":false,"usage":{"input_tokens":8,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"dff28f1923092f16ec62e2f7df9d8c52","n":0,"reply":{"text":"3 left","finish":"stop"}}');
INSERT INTO events VALUES ('turn', 26, 1798563622.784064, 'step_finished', 'reply', '{"status":"completed","output":"3 left","model":"compatible:cheap"}');
INSERT INTO events VALUES ('turn', 27, 1798563622.7842352, 'step_finished', 'review', '{"status":"skipped","output":null,"reason":"`''refund'' in input` is false"}');
INSERT INTO events VALUES ('turn', 28, 1798563622.7844188, 'run_stopped', '', '{"status":"completed","output":{"response":"3 left","notes":["NOTE A","NOTE B"]},"error":null,"state":{"notes":["NOTE A","NOTE B"]}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 1, 1798563623.0759406, 'run_created', '', '{"input":{"n":"0"},"variables":{},"attributes":{}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 1, 1798563623.0831704, 'run_created', '', '{"input":{"n":"1"},"variables":{},"attributes":{}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 1, 1798563623.090385, 'run_created', '', '{"input":{"n":"2"},"variables":{},"attributes":{}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 2, 1798563623.1289883, 'run_started', '', '{"workflow_id":"count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 2, 1798563623.1290967, 'run_started', '', '{"workflow_id":"count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 2, 1798563623.129138, 'run_started', '', '{"workflow_id":"count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 3, 1798563623.1295278, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 3, 1798563623.1295848, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 3, 1798563623.1296034, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 4, 1798563623.1334953, 'call_started', 'echo', '{"call":"663c8b9dce0ae9a140559","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 0"}],"max_tokens":50}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 4, 1798563623.1337368, 'call_started', 'echo', '{"call":"663c8b9dce1dd52d0b4f0","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 1"}],"max_tokens":50}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 4, 1798563623.133913, 'call_started', 'echo', '{"call":"663c8b9dce29b9a0d8173","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 2"}],"max_tokens":50}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 5, 1798563623.1537383, 'call_finished', 'echo', '{"call":"663c8b9dce0ae9a140559","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"e582a3702a2e80f353ee649e66635db9","n":0,"reply":{"text":"COUNT 0","finish":"stop"}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 5, 1798563623.1538732, 'call_finished', 'echo', '{"call":"663c8b9dce1dd52d0b4f0","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"67504f5e06b5a7efae3a24e47a71e5c6","n":0,"reply":{"text":"COUNT 1","finish":"stop"}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 5, 1798563623.1539736, 'call_finished', 'echo', '{"call":"663c8b9dce29b9a0d8173","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"913aac1d956b284871a849d0cb339f44","n":0,"reply":{"text":"COUNT 2","finish":"stop"}}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 6, 1798563623.157156, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 0","model":"compatible:big"}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 7, 1798563623.1573224, 'run_stopped', '', '{"status":"completed","output":"COUNT 0","error":null}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 6, 1798563623.1716244, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 1","model":"compatible:big"}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 7, 1798563623.1719923, 'run_stopped', '', '{"status":"completed","output":"COUNT 1","error":null}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 6, 1798563623.1717043, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 2","model":"compatible:big"}');
INSERT INTO events VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 7, 1798563623.1720054, 'run_stopped', '', '{"status":"completed","output":"COUNT 2","error":null}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 1, 1798563623.6607225, 'run_created', '', '{"input":{"n":"10"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 1, 1798563623.672786, 'run_created', '', '{"input":{"n":"5"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 1, 1798563623.676245, 'run_created', '', '{"input":{"n":"0"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 1, 1798563623.6769836, 'run_created', '', '{"input":{"n":"8"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 1, 1798563623.6776507, 'run_created', '', '{"input":{"n":"2"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 1, 1798563623.6782675, 'run_created', '', '{"input":{"n":"11"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 1, 1798563623.6788917, 'run_created', '', '{"input":{"n":"6"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 1, 1798563623.6795113, 'run_created', '', '{"input":{"n":"3"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 2, 1798563623.7241797, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 2, 1798563623.7242758, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 2, 1798563623.7243116, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 2, 1798563623.7243407, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 2, 1798563623.7243671, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 2, 1798563623.7243989, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 2, 1798563623.7244287, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 2, 1798563623.7244556, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 3, 1798563623.7279677, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 3, 1798563623.728023, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 3, 1798563623.7280536, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 3, 1798563623.728072, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 3, 1798563623.7280931, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 3, 1798563623.7281127, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 3, 1798563623.7281272, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 3, 1798563623.7281415, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 4, 1798563623.7336216, 'call_started', 'echo', '{"call":"663c8b9e608ccf222608f","model":"compatible:big","agent":"default","hold":1880000,"request":{"messages":[{"role":"user","content":"Count 10"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 4, 1798563623.7338564, 'call_started', 'echo', '{"call":"663c8b9e60a0b3cd73e23","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 5"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 4, 1798563623.734047, 'call_started', 'echo', '{"call":"663c8b9e60ad9219977ef","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 0"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 4, 1798563623.7342288, 'call_started', 'echo', '{"call":"663c8b9e60b9723081502","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 8"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 4, 1798563623.7345092, 'call_started', 'echo', '{"call":"663c8b9e60cb22d644839","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 2"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 4, 1798563623.734698, 'call_started', 'echo', '{"call":"663c8b9e60d6e2cdd8c86","model":"compatible:big","agent":"default","hold":1880000,"request":{"messages":[{"role":"user","content":"Count 11"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 4, 1798563623.7348692, 'call_started', 'echo', '{"call":"663c8b9e60e1765c61c7c","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 6"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 4, 1798563623.742257, 'call_started', 'echo', '{"call":"663c8b9e62a9335c5fced","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 3"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 5, 1798563623.782739, 'call_finished', 'echo', '{"call":"663c8b9e608ccf222608f","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"3d51282a26839692a2341d27810e752b","n":0,"reply":{"text":"COUNT 10","finish":"stop"}}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 5, 1798563623.782916, 'call_finished', 'echo', '{"call":"663c8b9e60a0b3cd73e23","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"9f1972ab63ac1f86eda3b0375a314596","n":0,"reply":{"text":"COUNT 5","finish":"stop"}}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 5, 1798563623.78302, 'call_finished', 'echo', '{"call":"663c8b9e60ad9219977ef","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"e582a3702a2e80f353ee649e66635db9","n":0,"reply":{"text":"COUNT 0","finish":"stop"}}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 5, 1798563623.7840738, 'call_finished', 'echo', '{"call":"663c8b9e60b9723081502","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"5973052e1932a041a407a9d635a0465c","n":0,"reply":{"text":"COUNT 8","finish":"stop"}}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 5, 1798563623.784199, 'call_finished', 'echo', '{"call":"663c8b9e60cb22d644839","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"913aac1d956b284871a849d0cb339f44","n":0,"reply":{"text":"COUNT 2","finish":"stop"}}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 5, 1798563623.7842865, 'call_finished', 'echo', '{"call":"663c8b9e60d6e2cdd8c86","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"5b23302bdb4fdb9a4257cb230ecd3cb7","n":0,"reply":{"text":"COUNT 11","finish":"stop"}}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 5, 1798563623.784385, 'call_finished', 'echo', '{"call":"663c8b9e60e1765c61c7c","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"2cdad2742d3ada2cb8e2b5482877cc8c","n":0,"reply":{"text":"COUNT 6","finish":"stop"}}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 5, 1798563623.784477, 'call_finished', 'echo', '{"call":"663c8b9e62a9335c5fced","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"9872b85d6e7b05c84d54a6090b74b727","n":0,"reply":{"text":"COUNT 3","finish":"stop"}}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 6, 1798563623.7994754, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 10","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-93d23d95ade78ff382a8cbc6', 7, 1798563623.7996836, 'run_stopped', '', '{"status":"completed","output":"COUNT 10","error":null}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 6, 1798563623.8357115, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 5","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-53efbb8be4968067f9d46c3a', 7, 1798563623.8363416, 'run_stopped', '', '{"status":"completed","output":"COUNT 5","error":null}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 6, 1798563623.8358164, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 0","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-71e726eff7d69bf8ac1d1235', 7, 1798563623.8363523, 'run_stopped', '', '{"status":"completed","output":"COUNT 0","error":null}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 6, 1798563623.8358908, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 8","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-739dc8b0133535f203a7909e', 7, 1798563623.8363585, 'run_stopped', '', '{"status":"completed","output":"COUNT 8","error":null}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 6, 1798563623.8359447, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 2","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-7391ccd134078b2072dfbd90', 7, 1798563623.8363636, 'run_stopped', '', '{"status":"completed","output":"COUNT 2","error":null}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 6, 1798563623.836003, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 11","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-3c48a5de9d0912cd544e6064', 7, 1798563623.8363678, 'run_stopped', '', '{"status":"completed","output":"COUNT 11","error":null}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 6, 1798563623.8360496, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 6","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-15a24fc8ec59dba760889450', 7, 1798563623.8363724, 'run_stopped', '', '{"status":"completed","output":"COUNT 6","error":null}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 6, 1798563623.8360941, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 3","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-cbcd625a2067e7cec950d2c7', 7, 1798563623.8363767, 'run_stopped', '', '{"status":"completed","output":"COUNT 3","error":null}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 1, 1798563623.9210126, 'run_created', '', '{"input":{"n":"7"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 1, 1798563623.96112, 'run_created', '', '{"input":{"n":"4"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 2, 1798563624.0224757, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 2, 1798563624.0384324, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 3, 1798563624.0226867, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 3, 1798563624.038624, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 4, 1798563624.0492086, 'call_started', 'echo', '{"call":"663c8b9ead9b6f558a0f5","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 7"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 4, 1798563624.0512714, 'call_started', 'echo', '{"call":"663c8b9eae1de8b2b3d9a","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 4"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 5, 1798563624.053606, 'call_finished', 'echo', '{"call":"663c8b9ead9b6f558a0f5","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"5c28f5a4f8acba03d43fecdae4e86d1e","n":0,"reply":{"text":"COUNT 7","finish":"stop"}}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 5, 1798563624.060875, 'call_finished', 'echo', '{"call":"663c8b9eae1de8b2b3d9a","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"8625f7c5401a9ceceb23601d78450184","n":0,"reply":{"text":"COUNT 4","finish":"stop"}}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 6, 1798563624.0661106, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 7","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-fbae29d599fd0affe72bd658', 7, 1798563624.0662444, 'run_stopped', '', '{"status":"completed","output":"COUNT 7","error":null}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 6, 1798563624.0675, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 4","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-1c8f2aecf0e95040986d16fc', 7, 1798563624.0676243, 'run_stopped', '', '{"status":"completed","output":"COUNT 4","error":null}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 1, 1798563624.0812008, 'run_created', '', '{"input":{"n":"9"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 1, 1798563624.087689, 'run_created', '', '{"input":{"n":"1"},"variables":{},"attributes":{},"replay":true}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 2, 1798563624.0961587, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 2, 1798563624.0962293, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 3, 1798563624.0964658, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 3, 1798563624.0965004, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 4, 1798563624.1020977, 'call_started', 'echo', '{"call":"663c8b9eba8500e3b1147","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 9"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 4, 1798563624.1023207, 'call_started', 'echo', '{"call":"663c8b9eba966a322003d","model":"compatible:big","agent":"default","hold":1870000,"request":{"messages":[{"role":"user","content":"Count 1"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 6, 1798563624.3091366, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 10","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 5, 1798563624.1139128, 'call_finished', 'echo', '{"call":"663c8b9eba8500e3b1147","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"ac42e021a4e25ac197365c3e363c14e4","n":0,"reply":{"text":"COUNT 9","finish":"stop"}}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 5, 1798563624.114055, 'call_finished', 'echo', '{"call":"663c8b9eba966a322003d","model":"compatible:big","cost":60000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"67504f5e06b5a7efae3a24e47a71e5c6","n":0,"reply":{"text":"COUNT 1","finish":"stop"}}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 6, 1798563624.1163142, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 9","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-e3fa25b567964a04f6b8e4ed', 7, 1798563624.116429, 'run_stopped', '', '{"status":"completed","output":"COUNT 9","error":null}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 6, 1798563624.1176674, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 1","model":"compatible:big"}');
INSERT INTO events VALUES ('opt-7e8c63149ae2563f51b4df74', 7, 1798563624.1177719, 'run_stopped', '', '{"status":"completed","output":"COUNT 1","error":null}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 1, 1798563624.1439466, 'run_created', '', '{"input":{"n":"10"},"variables":{},"attributes":{},"rerun_of":"opt-93d23d95ade78ff382a8cbc6","replay":true}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 1, 1798563624.1452124, 'run_created', '', '{"input":{"n":"0"},"variables":{},"attributes":{},"rerun_of":"opt-71e726eff7d69bf8ac1d1235","replay":true}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 1, 1798563624.1516745, 'run_created', '', '{"input":{"n":"2"},"variables":{},"attributes":{},"rerun_of":"opt-7391ccd134078b2072dfbd90","replay":true}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 2, 1798563624.1672375, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 2, 1798563624.167313, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 2, 1798563624.1673486, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 3, 1798563624.170776, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 3, 1798563624.176674, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 4, 1798563624.1776156, 'call_started', 'echo', '{"call":"663c8b9eccf3d116a9206","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 2"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 3, 1798563624.179846, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 4, 1798563624.1868336, 'call_started', 'echo', '{"call":"663c8b9ecf36578ea06a7","model":"compatible:cheap","agent":"default","hold":188000,"request":{"messages":[{"role":"user","content":"Count 10"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 5, 1798563624.1902971, 'call_finished', 'echo', '{"call":"663c8b9eccf3d116a9206","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"74e3cc0dc78d5941a36a1c8596ac3d4a","n":0,"reply":{"text":"COUNT 2","finish":"stop"}}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 4, 1798563624.1906114, 'call_started', 'echo', '{"call":"663c8b9ed022c8166167a","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 0"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 5, 1798563624.201118, 'call_finished', 'echo', '{"call":"663c8b9ecf36578ea06a7","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"8ed9a25eb535b83fd13080930a92f42f","n":0,"reply":{"text":"COUNT 10","finish":"stop"}}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 5, 1798563624.2041273, 'call_finished', 'echo', '{"call":"663c8b9ed022c8166167a","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"8b505643d481237965feefac767c1f3b","n":0,"reply":{"text":"COUNT 0","finish":"stop"}}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 6, 1798563624.203963, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 2","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-75b1179b95581a3ba3f2528c', 7, 1798563624.2042525, 'run_stopped', '', '{"status":"completed","output":"COUNT 2","error":null}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 6, 1798563624.2080948, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 10","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-3eaa1a1504642f2a314b69c7', 7, 1798563624.208215, 'run_stopped', '', '{"status":"completed","output":"COUNT 10","error":null}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 6, 1798563624.21614, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 0","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-36e603e9d004b5d521aa0e8d', 7, 1798563624.2164838, 'run_stopped', '', '{"status":"completed","output":"COUNT 0","error":null}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 1, 1798563624.271976, 'run_created', '', '{"input":{"n":"10"},"variables":{},"attributes":{},"rerun_of":"opt-93d23d95ade78ff382a8cbc6","replay":true,"replies_of":["opt-3eaa1a1504642f2a314b69c7"]}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 1, 1798563624.273464, 'run_created', '', '{"input":{"n":"0"},"variables":{},"attributes":{},"rerun_of":"opt-71e726eff7d69bf8ac1d1235","replay":true,"replies_of":["opt-36e603e9d004b5d521aa0e8d"]}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 1, 1798563624.2763793, 'run_created', '', '{"input":{"n":"2"},"variables":{},"attributes":{},"rerun_of":"opt-7391ccd134078b2072dfbd90","replay":true,"replies_of":["opt-75b1179b95581a3ba3f2528c"]}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 2, 1798563624.2901804, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 2, 1798563624.290259, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 2, 1798563624.2902908, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 3, 1798563624.2998075, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 3, 1798563624.3042452, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 3, 1798563624.3084373, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 4, 1798563624.3090298, 'call_finished', 'echo', '{"call":"663c8b9eed111484a66bb","model":"compatible:cheap","cost":0,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"8ed9a25eb535b83fd13080930a92f42f","n":0,"reply":{"text":"COUNT 10","finish":"stop"},"reused":true}');
INSERT INTO events VALUES ('opt-9137cc69740da85fcea6998b', 5, 1798563624.3091009, 'routed', 'echo', '{"router":"inline","model":"compatible:cheap","reason":"its answer was accepted"}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 4, 1798563624.3103178, 'call_finished', 'echo', '{"call":"663c8b9eed6201e154b93","model":"compatible:cheap","cost":0,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"8b505643d481237965feefac767c1f3b","n":0,"reply":{"text":"COUNT 0","finish":"stop"},"reused":true}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 5, 1798563624.3103719, 'routed', 'echo', '{"router":"inline","model":"compatible:cheap","reason":"its answer was accepted"}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 6, 1798563624.310398, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 0","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-1e4081ac814c4a0b965b21d0', 7, 1798563624.310727, 'run_stopped', '', '{"status":"completed","output":"COUNT 0","error":null}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 4, 1798563624.3105586, 'call_finished', 'echo', '{"call":"663c8b9eed704687a2e95","model":"compatible:cheap","cost":0,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"74e3cc0dc78d5941a36a1c8596ac3d4a","n":0,"reply":{"text":"COUNT 2","finish":"stop"},"reused":true}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 5, 1798563624.3106, 'routed', 'echo', '{"router":"inline","model":"compatible:cheap","reason":"its answer was accepted"}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 6, 1798563624.310622, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 2","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 7, 1798563624.3107367, 'run_stopped', '', '{"status":"completed","output":"COUNT 2","error":null}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 1, 1798563624.3368523, 'run_created', '', '{"input":{"n":"6"},"variables":{},"attributes":{},"rerun_of":"opt-15a24fc8ec59dba760889450","replay":true}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 1, 1798563624.3376245, 'run_created', '', '{"input":{"n":"7"},"variables":{},"attributes":{},"rerun_of":"opt-fbae29d599fd0affe72bd658","replay":true}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 1, 1798563624.3404763, 'run_created', '', '{"input":{"n":"9"},"variables":{},"attributes":{},"rerun_of":"opt-e3fa25b567964a04f6b8e4ed","replay":true}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 1, 1798563624.3411434, 'run_created', '', '{"input":{"n":"5"},"variables":{},"attributes":{},"rerun_of":"opt-53efbb8be4968067f9d46c3a","replay":true}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 1, 1798563624.3438647, 'run_created', '', '{"input":{"n":"8"},"variables":{},"attributes":{},"rerun_of":"opt-739dc8b0133535f203a7909e","replay":true}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 1, 1798563624.3450449, 'run_created', '', '{"input":{"n":"11"},"variables":{},"attributes":{},"rerun_of":"opt-3c48a5de9d0912cd544e6064","replay":true}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 1, 1798563624.3524847, 'run_created', '', '{"input":{"n":"3"},"variables":{},"attributes":{},"rerun_of":"opt-cbcd625a2067e7cec950d2c7","replay":true}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 1, 1798563624.356892, 'run_created', '', '{"input":{"n":"4"},"variables":{},"attributes":{},"rerun_of":"opt-1c8f2aecf0e95040986d16fc","replay":true}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 2, 1798563624.3887575, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 2, 1798563624.3888466, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 2, 1798563624.3888834, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 2, 1798563624.3889132, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 2, 1798563624.38894, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 2, 1798563624.388975, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 2, 1798563624.389002, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 2, 1798563624.3890266, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 3, 1798563624.4012816, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 3, 1798563624.401316, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 3, 1798563624.4013336, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 3, 1798563624.4090548, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 3, 1798563624.4090838, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 3, 1798563624.4091046, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 3, 1798563624.40912, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 3, 1798563624.4091382, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 4, 1798563624.4142082, 'call_started', 'echo', '{"call":"663c8b9f06b782817438d","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 8"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 4, 1798563624.4144318, 'call_started', 'echo', '{"call":"663c8b9f06c971408aebd","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 7"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 4, 1798563624.4146314, 'call_started', 'echo', '{"call":"663c8b9f06d5c0726a480","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 9"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 4, 1798563624.4168408, 'call_started', 'echo', '{"call":"663c8b9f075e6d6c2892b","model":"compatible:cheap","agent":"default","hold":188000,"request":{"messages":[{"role":"user","content":"Count 11"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 4, 1798563624.4170191, 'call_started', 'echo', '{"call":"663c8b9f076bc2162358a","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 6"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 4, 1798563624.4171784, 'call_started', 'echo', '{"call":"663c8b9f0776190e586fb","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 5"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 4, 1798563624.4173398, 'call_started', 'echo', '{"call":"663c8b9f07803e22d06d8","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 4"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 4, 1798563624.4175193, 'call_started', 'echo', '{"call":"663c8b9f078ad04d4ec65","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 3"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 5, 1798563624.439531, 'call_finished', 'echo', '{"call":"663c8b9f06b782817438d","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"29e152b61ca13f985b77eaf3e019426b","n":0,"reply":{"text":"COUNT 8","finish":"stop"}}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 5, 1798563624.439686, 'call_finished', 'echo', '{"call":"663c8b9f06c971408aebd","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"b150041d78c2ab558982cb02a783bf72","n":0,"reply":{"text":"COUNT 7","finish":"stop"}}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 5, 1798563624.4397783, 'call_finished', 'echo', '{"call":"663c8b9f06d5c0726a480","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"9ba13be478e2c548710838fd6a53809b","n":0,"reply":{"text":"COUNT 9","finish":"stop"}}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 5, 1798563624.4548578, 'call_finished', 'echo', '{"call":"663c8b9f075e6d6c2892b","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"ce925f32d27abb382df9cf6df83a8e44","n":0,"reply":{"text":"COUNT 11","finish":"stop"}}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 5, 1798563624.4549863, 'call_finished', 'echo', '{"call":"663c8b9f076bc2162358a","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"ba864744cc23e5bc6d9b42af9a29eb3e","n":0,"reply":{"text":"COUNT 6","finish":"stop"}}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 5, 1798563624.4551103, 'call_finished', 'echo', '{"call":"663c8b9f0776190e586fb","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"411cac7df7bc79b85f18e76c20aa3550","n":0,"reply":{"text":"COUNT 5","finish":"stop"}}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 5, 1798563624.455203, 'call_finished', 'echo', '{"call":"663c8b9f07803e22d06d8","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"01f4b03f9bb9e32487ca5ffb4befd8b3","n":0,"reply":{"text":"COUNT 4","finish":"stop"}}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 5, 1798563624.4552827, 'call_finished', 'echo', '{"call":"663c8b9f078ad04d4ec65","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"78538b724e364ba76be51d0d5ef21914","n":0,"reply":{"text":"COUNT 3","finish":"stop"}}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 6, 1798563624.466755, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 8","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-a978bb360886b3a43154576c', 7, 1798563624.4670494, 'run_stopped', '', '{"status":"completed","output":"COUNT 8","error":null}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 6, 1798563624.4668362, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 7","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-197169a94a6ca830f02d7d48', 7, 1798563624.4670599, 'run_stopped', '', '{"status":"completed","output":"COUNT 7","error":null}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 6, 1798563624.466891, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 9","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-36869e59797e3424d29da085', 7, 1798563624.4670656, 'run_stopped', '', '{"status":"completed","output":"COUNT 9","error":null}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 6, 1798563624.4825811, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 11","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-6c82a5e0ae118a2f57350173', 7, 1798563624.4829922, 'run_stopped', '', '{"status":"completed","output":"COUNT 11","error":null}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 6, 1798563624.482662, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 6","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 7, 1798563624.4830027, 'run_stopped', '', '{"status":"completed","output":"COUNT 6","error":null}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 6, 1798563624.482727, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 5","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-f60304e096f72a4a1704c83d', 7, 1798563624.4830081, 'run_stopped', '', '{"status":"completed","output":"COUNT 5","error":null}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 6, 1798563624.4827716, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 4","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-da7275c04062be7468df5dc5', 7, 1798563624.4830127, 'run_stopped', '', '{"status":"completed","output":"COUNT 4","error":null}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 6, 1798563624.4828136, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 3","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-26fed770fd0c81201ae44d5b', 7, 1798563624.4830167, 'run_stopped', '', '{"status":"completed","output":"COUNT 3","error":null}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 1, 1798563624.5306423, 'run_created', '', '{"input":{"n":"1"},"variables":{},"attributes":{},"rerun_of":"opt-7e8c63149ae2563f51b4df74","replay":true}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 2, 1798563624.5398638, 'run_started', '', '{"workflow_id":"optimize:count","attributes":{},"conversation_id":null,"budget":null}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 3, 1798563624.5445082, 'step_started', 'echo', '{"kind":"agent"}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 4, 1798563624.5493405, 'call_started', 'echo', '{"call":"663c8b9f27b5da5531067","model":"compatible:cheap","agent":"default","hold":187000,"request":{"messages":[{"role":"user","content":"Count 1"}],"max_tokens":50}}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 5, 1798563624.5516334, 'call_finished', 'echo', '{"call":"663c8b9f27b5da5531067","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"d523d115c062bca97ea3348a030fe339","n":0,"reply":{"text":"COUNT 1","finish":"stop"}}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 6, 1798563624.5625975, 'step_finished', 'echo', '{"status":"completed","output":"COUNT 1","model":"compatible:cheap"}');
INSERT INTO events VALUES ('opt-94fd153172a3326d2c2245be', 7, 1798563624.5627153, 'run_stopped', '', '{"status":"completed","output":"COUNT 1","error":null}');
INSERT INTO events VALUES ('failed', 1, 1798563624.7031722, 'run_created', '', '{"input":"Any spelt?","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('failed', 2, 1798563624.7031941, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":50000000}');
INSERT INTO events VALUES ('failed', 3, 1798563624.703572, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('failed', 4, 1798563624.718922, 'call_started', 'sort', '{"call":"663c8b9f511c3138964a7","model":"compatible:cheap","agent":"default","hold":546000,"request":{"messages":[{"role":"user","content":"Sort: Any spelt?"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('failed', 5, 1798563624.7302687, 'call_finished', 'sort', '{"call":"663c8b9f511c3138964a7","model":"compatible:cheap","cost":14000,"estimated":false,"usage":{"input_tokens":4,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"6397a804a223adad82d8bbc84ea1f7ff","n":0,"reply":{"text":"{\"level\": \"easy\"}","finish":"stop"}}');
INSERT INTO events VALUES ('failed', 6, 1798563624.7323055, 'step_finished', 'sort', '{"status":"completed","output":{"level":"easy"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('failed', 7, 1798563624.7325099, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('failed', 8, 1798563624.735936, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('failed', 9, 1798563624.7359831, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('failed', 10, 1798563624.74292, 'call_started', 'note[0]', '{"call":"663c8b9f56f91af41c7a2","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('failed', 11, 1798563624.7431417, 'call_started', 'note[1]', '{"call":"663c8b9f57097fbc390b3","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('failed', 12, 1798563624.7571034, 'call_finished', 'note[0]', '{"call":"663c8b9f56f91af41c7a2","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('failed', 13, 1798563624.7572265, 'call_finished', 'note[1]', '{"call":"663c8b9f57097fbc390b3","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('failed', 14, 1798563624.7592244, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('failed', 15, 1798563624.7593539, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('failed', 16, 1798563624.759492, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('failed', 17, 1798563624.759605, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('failed', 18, 1798563624.7702634, 'routed', 'reply', '{"router":"by-level","model":"compatible:cheap","reason":"sort.level is ''easy''"}');
INSERT INTO events VALUES ('failed', 19, 1798563624.770496, 'call_started', 'reply', '{"call":"663c8b9f5db5ba4026e16","model":"compatible:cheap","agent":"default","hold":1179000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Any spelt?"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('failed', 20, 1798563624.7742653, 'call_finished', 'reply', '{"call":"663c8b9f5db5ba4026e16","model":"compatible:cheap","cost":13000,"estimated":false,"usage":{"input_tokens":5,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"2ab0dce39857d8114f0fcffcb479701b","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('failed', 21, 1798563624.7864287, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('failed', 22, 1798563624.787498, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('failed', 23, 1798563624.7890797, 'call_started', 'reply', '{"call":"663c8b9f623f2c220c756","model":"compatible:cheap","agent":"default","hold":1285000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Any spelt?"},{"role":"assistant","content":"","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]},{"role":"tool","content":"3","tool":"stock"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('failed', 24, 1798563624.7984707, 'call_finished', 'reply', '{"call":"663c8b9f623f2c220c756","model":"compatible:cheap","cost":0,"estimated":false,"usage":{"input_tokens":0,"output_tokens":0,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"error":"down"}');
INSERT INTO events VALUES ('failed', 25, 1798563624.798558, 'step_finished', 'reply', '{"status":"failed","output":null,"error":"down","lasting":true}');
INSERT INTO events VALUES ('failed', 26, 1798563624.7986479, 'step_finished', 'review', '{"status":"blocked","output":null,"reason":"reply failed"}');
INSERT INTO events VALUES ('failed', 27, 1798563624.7987833, 'run_stopped', '', '{"status":"failed","output":null,"error":"reply: down","state":{"notes":["NOTE A","NOTE B"]}}');
INSERT INTO events VALUES ('interrupted', 1, 1798563627.3911445, 'run_created', '', '{"input":"Any oats?","variables":{},"attributes":{"customer":"acme"}}');
INSERT INTO events VALUES ('interrupted', 2, 1798563627.3911786, 'run_started', '', '{"workflow_id":"shop","attributes":{"customer":"acme"},"conversation_id":null,"budget":50000000}');
INSERT INTO events VALUES ('interrupted', 3, 1798563627.3915925, 'step_started', 'sort', '{"kind":"agent"}');
INSERT INTO events VALUES ('interrupted', 4, 1798563627.4684896, 'call_started', 'sort', '{"call":"663c8ba1f06019ecb38a5","model":"compatible:cheap","agent":"default","hold":545000,"request":{"messages":[{"role":"user","content":"Sort: Any oats?"}],"max_tokens":50,"schema":{"type":"object","properties":{"level":{"enum":["easy","hard"]}},"required":["level"]}}}');
INSERT INTO events VALUES ('interrupted', 5, 1798563627.4975257, 'call_finished', 'sort', '{"call":"663c8ba1f06019ecb38a5","model":"compatible:cheap","cost":14000,"estimated":false,"usage":{"input_tokens":4,"output_tokens":5,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"5fb199236f0c6f5f72a79ec3d1416322","n":0,"reply":{"text":"{\"level\": \"easy\"}","finish":"stop"}}');
INSERT INTO events VALUES ('interrupted', 6, 1798563627.505574, 'step_finished', 'sort', '{"status":"completed","output":{"level":"easy"},"model":"compatible:cheap"}');
INSERT INTO events VALUES ('interrupted', 7, 1798563627.5099168, 'step_started', 'note', '{"kind":"agent"}');
INSERT INTO events VALUES ('interrupted', 8, 1798563627.5100594, 'step_started', 'note[0]', '{"kind":"agent"}');
INSERT INTO events VALUES ('interrupted', 9, 1798563627.5101016, 'step_started', 'note[1]', '{"kind":"agent"}');
INSERT INTO events VALUES ('interrupted', 10, 1798563627.526379, 'call_started', 'note[0]', '{"call":"663c8ba1fe84b83a4ae4f","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note a"}],"max_tokens":50}}');
INSERT INTO events VALUES ('interrupted', 11, 1798563627.5266116, 'call_started', 'note[1]', '{"call":"663c8ba1fe98501388e77","model":"compatible:cheap","agent":"default","hold":186000,"request":{"messages":[{"role":"user","content":"Note b"}],"max_tokens":50}}');
INSERT INTO events VALUES ('interrupted', 12, 1798563627.548885, 'call_finished', 'note[0]', '{"call":"663c8ba1fe84b83a4ae4f","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"a70acc187982ed46e2dfdc24aae0f902","n":0,"reply":{"text":"NOTE A","finish":"stop"}}');
INSERT INTO events VALUES ('interrupted', 13, 1798563627.5490367, 'call_finished', 'note[1]', '{"call":"663c8ba1fe98501388e77","model":"compatible:cheap","cost":6000,"estimated":false,"usage":{"input_tokens":2,"output_tokens":2,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"da4f9ad55c239b1a0e3bfac1bef0c3df","n":0,"reply":{"text":"NOTE B","finish":"stop"}}');
INSERT INTO events VALUES ('interrupted', 14, 1798563627.560059, 'step_finished', 'note[0]', '{"status":"completed","output":"NOTE A","model":"compatible:cheap","writes":[["note[0]","notes","NOTE A"]]}');
INSERT INTO events VALUES ('interrupted', 15, 1798563627.5602221, 'step_finished', 'note[1]', '{"status":"completed","output":"NOTE B","model":"compatible:cheap","writes":[["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('interrupted', 16, 1798563627.5603974, 'step_finished', 'note', '{"status":"completed","output":["NOTE A","NOTE B"],"writes":[["note[0]","notes","NOTE A"],["note[1]","notes","NOTE B"]]}');
INSERT INTO events VALUES ('interrupted', 17, 1798563627.5605543, 'step_started', 'reply', '{"kind":"agent"}');
INSERT INTO events VALUES ('interrupted', 18, 1798563627.5671034, 'routed', 'reply', '{"router":"by-level","model":"compatible:cheap","reason":"sort.level is ''easy''"}');
INSERT INTO events VALUES ('interrupted', 19, 1798563627.5673838, 'call_started', 'reply', '{"call":"663c8ba2088917e5803f3","model":"compatible:cheap","agent":"default","hold":1178000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Any oats?"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO events VALUES ('interrupted', 20, 1798563627.5924504, 'call_finished', 'reply', '{"call":"663c8ba2088917e5803f3","model":"compatible:cheap","cost":13000,"estimated":false,"usage":{"input_tokens":5,"output_tokens":4,"cached_tokens":0,"cache_write_tokens":0,"reasoning_tokens":0},"key":"27a737363ee2cef78904e25f7c45937d","n":0,"reply":{"text":"","finish":"stop","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]}}');
INSERT INTO events VALUES ('interrupted', 21, 1798563627.5984397, 'tool_started', 'reply', '{"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0,"arguments":{"item":"rye"}}');
INSERT INTO events VALUES ('interrupted', 22, 1798563627.606588, 'tool_finished', 'reply', '{"result":3,"tool":"stock","agent":"default","key":"83f19e24cca5154aab6e9c4d2055957f","n":0}');
INSERT INTO events VALUES ('interrupted', 23, 1798563627.611935, 'call_started', 'reply', '{"call":"663c8ba2126b9a9f44d8e","model":"compatible:cheap","agent":"default","hold":1284000,"request":{"messages":[{"role":"system","content":"Be kind."},{"role":"user","content":"Any oats?"},{"role":"assistant","content":"","tool_calls":[{"id":"call_2_0","name":"stock","arguments":"{\"item\": \"rye\"}"}]},{"role":"tool","content":"3","tool":"stock"}],"max_tokens":50,"tools":[{"name":"stock","description":"How many of an item are in stock.","parameters":{"additionalProperties":false,"properties":{"item":{"type":"string"}},"required":["item"],"type":"object"}}]}}');
INSERT INTO holds VALUES ('663c8ba2126b9a9f44d8e', 'interrupted', '["run interrupted ","day 2026-12-29 shop"]', '["663c8ba2126b9a9f44d8e","interrupted","shop","reply","reply","compatible:cheap",1798563627.6078677,"{\"team\":\"support\",\"customer\":\"acme\"}",1284000,1184,50,0,0,0,null,0.0,1,1]');
INSERT INTO reports VALUES ('4920e15a3278', 'count', 1798563624.6175168, '{"report_id":"","workflow_id":"count","traced":false,"verdict":"too_few_rows","summary":["Nothing was changed: the sample is too small. Showing 95.0% of the quality takes about 74 rows even if a cheaper model never loses, and there are 12.","Add rows, or lower --quality. Until then the figures are only a hint.","The optimisation cost $0.000792."],"target":0.95,"source":"rows of rows.csv","scored_by":"agreement with the current answer, on the output","field":null,"rows_chosen_on":3,"rows_checked_on":9,"rows_hash":"ac41faf68b7b6ad50bced290c4832fcb","rows_needed":74,"left_out":{},"steps":[{"id":"echo","current":"strong","cost_usd":6e-05,"options":[{"name":"cheap","cost_usd":5.9999999999999985e-06,"saving":0.9,"quality":{"value":1.0,"low":0.09815218196819642,"high":1.0}},{"name":"cascade: cheap, then strong","cost_usd":5.9999999999999985e-06,"saving":0.9,"quality":{"value":1.0,"low":0.09815218196819642,"high":1.0}}],"chosen":null,"reason":"the check did not confirm its move","check":null}],"current":{"name":"as it is","cost_usd":6e-05,"saving":0.0,"quality":{"value":1.0,"low":1.0,"high":1.0}},"checks":[{"name":"echo on cheap","cost_usd":5.9999999999999985e-06,"saving":0.9,"quality":{"value":1.0,"low":0.6993840606560655,"high":1.0},"moves":{"echo":"cheap"},"passed":false,"saving_range":{"low":0.9,"high":0.9}}],"chosen":null,"single_models":[{"name":"cheap","cost_usd":5.9999999999999985e-06,"saving":0.9,"quality":{"value":1.0,"low":0.6993840606560655,"high":1.0}},{"name":"strong","cost_usd":6e-05,"saving":0.0,"quality":{"value":1.0,"low":1.0,"high":1.0}}],"best_single_model":"cheap","random_mix":{"saving":0.9,"shares":{"cheap":1.0}},"spent_usd":0.000792,"repaid_after_runs":null,"notes":["echo: no learned router, because it takes 20 rows to choose with"]}');
INSERT INTO runs VALUES ('waiting', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'waiting', 1798563622.2378209, 'A refund, please', '{"customer":"acme"}', 50000000, NULL, NULL, NULL, 0.08996391296386719, 278000, 0, 0, NULL, NULL, 0);
INSERT INTO runs VALUES ('d2oavf0s43fb9sf2-703c8337786ef048', 'count', '80837018a89e02c90f7f133495f89fab', 'completed', 1798563623.0819476, '{"n": "1"}', '{}', NULL, 'd2oavf0s43fb9sf2', NULL, NULL, 0.04284262657165527, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('d2oavf0s43fb9sf2-b5693743c6e86316', 'count', '80837018a89e02c90f7f133495f89fab', 'completed', 1798563623.0893476, '{"n": "2"}', '{}', NULL, 'd2oavf0s43fb9sf2', NULL, NULL, 0.042838096618652344, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('completed', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'completed', 1798563621.3555908, 'Any rye?', '{"customer":"acme"}', 50000000, NULL, NULL, NULL, 0.31866025924682617, 47000, 0, 0, NULL, NULL, 0);
INSERT INTO runs VALUES ('cancelled', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'cancelled', 1798563622.420734, 'Another refund', '{"customer":"acme"}', 50000000, NULL, NULL, NULL, 0.08476042747497559, 267000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('long', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'completed', 1798563621.7753556, 'Clause 0: goods may be returned within 0 days. Größe, 发票. Clause 1: goods may be returned within 1 days. Größe, 发票. Clause 2: goods may be returned within 2 days. Größe, 发票. Clause 3: goods may be ret', '{"customer":"acme"}', 1000000000, NULL, NULL, NULL, 0.07747387886047363, 10075000, 0, 0, NULL, NULL, 0);
INSERT INTO runs VALUES ('over_budget', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'over_budget', 1798563621.98338, 'A refund?', '{"customer":"acme"}', 2000000, NULL, NULL, NULL, 0.16820359230041504, 26000, 0, 0, '$0.000026 of the budget of $0.002 is spent, and the next call may cost up to $0.0118. To go on it needs a budget of at least $0.0119', NULL, 0);
INSERT INTO runs VALUES ('turn', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'completed', 1798563622.6626074, 'My name is on the order', '{"customer":"acme"}', 50000000, NULL, 'c', NULL, 0.1217186450958252, 58000, 0, 0, NULL, NULL, 0);
INSERT INTO runs VALUES ('opt-1c8f2aecf0e95040986d16fc', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.959067, '{"n": "4"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.029160261154174805, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('d2oavf0s43fb9sf2-1361fecc99725d03', 'count', '80837018a89e02c90f7f133495f89fab', 'completed', 1798563623.072094, '{"n": "0"}', '{}', NULL, 'd2oavf0s43fb9sf2', NULL, NULL, 0.028275251388549805, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-15a24fc8ec59dba760889450', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.6787176, '{"n": "6"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.11188793182373047, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-93d23d95ade78ff382a8cbc6', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.6594565, '{"n": "10"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.07545900344848633, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-53efbb8be4968067f9d46c3a', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.6679964, '{"n": "5"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.11194586753845215, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-71e726eff7d69bf8ac1d1235', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.676004, '{"n": "0"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.1119527816772461, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-739dc8b0133535f203a7909e', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.676793, '{"n": "8"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.1119384765625, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-7391ccd134078b2072dfbd90', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.6774447, '{"n": "2"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.11192512512207031, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-3c48a5de9d0912cd544e6064', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.678092, '{"n": "11"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.11190629005432129, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-cbcd625a2067e7cec950d2c7', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.6793218, '{"n": "3"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.11187291145324707, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-e3fa25b567964a04f6b8e4ed', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563624.080993, '{"n": "9"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.020233869552612305, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-36e603e9d004b5d521aa0e8d', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.1448, '{"n": "0"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.04892539978027344, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-fbae29d599fd0affe72bd658', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563623.9155235, '{"n": "7"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.04372668266296387, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-7e8c63149ae2563f51b4df74', 'optimize:count', '1d160cbb91bae69bdd140cd121664549', 'completed', 1798563624.0874543, '{"n": "1"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.02151012420654297, 60000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-9137cc69740da85fcea6998b', 'optimize:count', '7c6eace82cff334fbab5a3e2d14bf571', 'completed', 1798563624.2644925, '{"n": "10"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.019030094146728516, 0, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-1e4081ac814c4a0b965b21d0', 'optimize:count', '7c6eace82cff334fbab5a3e2d14bf571', 'completed', 1798563624.273253, '{"n": "0"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.02042698860168457, 0, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-75b1179b95581a3ba3f2528c', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.1483672, '{"n": "2"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.0368654727935791, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-3eaa1a1504642f2a314b69c7', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.143687, '{"n": "10"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.04094243049621582, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-62da5cfc5d8a4f7aec2508e3', 'optimize:count', '7c6eace82cff334fbab5a3e2d14bf571', 'completed', 1798563624.2761772, '{"n": "2"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.02042102813720703, 0, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-9f6d74c9e2dd4a08e33708dd', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.336303, '{"n": "6"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.09418463706970215, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-197169a94a6ca830f02d7d48', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3374064, '{"n": "7"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.07817387580871582, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('interrupted', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'running', 1798563627.39107, 'Any oats?', '{"customer":"acme"}', 50000000, NULL, NULL, NULL, 0, 39000, 0, 0, NULL, 'elsewhere/ 1 1.0 0', 0);
INSERT INTO runs VALUES ('opt-a978bb360886b3a43154576c', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3416023, '{"n": "8"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.07804059982299805, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-36869e59797e3424d29da085', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3402777, '{"n": "9"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.07815170288085938, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-6c82a5e0ae118a2f57350173', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3448594, '{"n": "11"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.09393167495727539, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-f60304e096f72a4a1704c83d', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3409648, '{"n": "5"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.09404349327087402, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-da7275c04062be7468df5dc5', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3562107, '{"n": "4"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.09394192695617676, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-26fed770fd0c81201ae44d5b', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.3521216, '{"n": "3"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.09397697448730469, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('opt-94fd153172a3326d2c2245be', 'optimize:count', '7381f2033924805e6378702d7797d3ed', 'completed', 1798563624.5239356, '{"n": "1"}', '{}', NULL, 'optimize-7f335a4031d47ffb', NULL, NULL, 0.022817611694335938, 6000, 0, 0, NULL, NULL, 1);
INSERT INTO runs VALUES ('failed', 'shop', 'fdf794a53b3305bbbc53aea3014ed088', 'failed', 1798563624.703135, 'Any spelt?', '{"customer":"acme"}', 50000000, NULL, NULL, NULL, 0.09555840492248535, 39000, 0, 0, 'reply: down', NULL, 0);
INSERT INTO schema_version VALUES (1);
INSERT INTO span_days VALUES ('bot', '2026-12-29', 'ask', 'request', 1, 0, 0);
INSERT INTO span_days VALUES ('bot', '2026-12-29', 'request', '', 1, 0, 0);
INSERT INTO spans VALUES ('253d875520a6d025877e0821c82bc311', '4c21275af96ff485', '357af735f8c59cf5', 'bot', 'ask', 1798563624.8113306, 1798563624.81146, NULL, 0, 'b9d339dda6351f12', '["house:m",250000000,0,0,0,0,0,null,0]', 'request', '{"customer":"zenith"}', 0, 'ask', 0.00012944453039646022, '{"gen_ai.operation.name":"chat","tuppence.call.id":"b9d339dda6351f12","gen_ai.provider.name":"house","gen_ai.request.model":"m","tuppence.cost_usd":0.25}', '{"input":[{"role":"user","parts":[{"type":"text","content":"Open today?"}]}],"output":[{"role":"assistant","parts":[{"type":"text","content":"Yes."}]}]}', 1);
INSERT INTO spans VALUES ('253d875520a6d025877e0821c82bc311', '357af735f8c59cf5', NULL, 'bot', 'request', 1798563624.8112729, 1798563624.8115027, NULL, 0, NULL, NULL, NULL, '{"customer":"zenith"}', 1, 'request', 0, '{"customer":"zenith"}', NULL, 1);
INSERT INTO spend VALUES ('2026-12-29', 'optimize:count', 'echo', 'compatible:big', 4, 12, 720000, 0, 0, 24, 24, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'optimize:count', 'echo', 'compatible:cheap', 4, 12, 72000, 0, 0, 24, 24, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'shop', 'reply', 'compatible:big', 0, 4, 490000, 0, 0, 25, 12, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'bot', 'ask', 'house:m', 0, 1, 250000000, 0, 0, 0, 0, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'shop', 'note', 'compatible:cheap', 0, 16, 96000, 0, 0, 32, 32, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'count', 'echo', 'compatible:big', 0, 3, 180000, 0, 0, 6, 6, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'shop', 'sort', 'compatible:cheap', 2, 8, 3462000, 0, 0, 3382, 40, 0, 0, 0);
INSERT INTO spend VALUES ('2026-12-29', 'shop', 'reply', 'compatible:cheap', 0, 8, 6781000, 0, 0, 6729, 26, 0, 0, 0);
INSERT INTO trace_days VALUES ('bot', '2026-12-29', 1, 0, 0);
INSERT INTO traces VALUES ('253d875520a6d025877e0821c82bc311', 'bot', 'request', NULL, 1798563624.8112729, 1798563624.8115027, 2, 0, 1, 250000000, 0, 0, 0, 0, '[false,1798563624.8112729,-1798563624.8115027,"357af735f8c59cf5"]', 1);
INSERT INTO turns VALUES ('shop', 'c', 1, 'turn', 1798563622.6626074, '["My name is on the order","3 left"]', NULL);
ALTER TABLE ONLY accounts
    ADD CONSTRAINT accounts_pkey PRIMARY KEY (name);
ALTER TABLE ONLY batch_files
    ADD CONSTRAINT batch_files_pkey PRIMARY KEY (workflow, path);
ALTER TABLE ONLY batch_rows
    ADD CONSTRAINT batch_rows_pkey PRIMARY KEY (batch, number);
ALTER TABLE ONLY batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY chunk_uses
    ADD CONSTRAINT chunk_uses_pkey PRIMARY KEY (run_id, hash);
ALTER TABLE ONLY chunks
    ADD CONSTRAINT chunks_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY commits
    ADD CONSTRAINT commits_pkey PRIMARY KEY (writer);
ALTER TABLE ONLY definitions
    ADD CONSTRAINT definitions_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY events
    ADD CONSTRAINT events_pkey PRIMARY KEY (run_id, seq);
ALTER TABLE ONLY holds
    ADD CONSTRAINT holds_pkey PRIMARY KEY (id);
ALTER TABLE ONLY inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (run_id, subject);
ALTER TABLE ONLY owners
    ADD CONSTRAINT owners_pkey PRIMARY KEY (id);
ALTER TABLE ONLY pauses
    ADD CONSTRAINT pauses_pkey PRIMARY KEY (model);
ALTER TABLE ONLY permits
    ADD CONSTRAINT permits_pkey PRIMARY KEY (id);
ALTER TABLE ONLY rates
    ADD CONSTRAINT rates_pkey PRIMARY KEY (model, second);
ALTER TABLE ONLY reports
    ADD CONSTRAINT reports_pkey PRIMARY KEY (id);
ALTER TABLE ONLY runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY span_days
    ADD CONSTRAINT span_days_pkey PRIMARY KEY (app, day, step, above);
ALTER TABLE ONLY spans
    ADD CONSTRAINT spans_pkey PRIMARY KEY (trace, id);
ALTER TABLE ONLY spend
    ADD CONSTRAINT spend_pkey PRIMARY KEY (day, workflow, step, model, overhead);
ALTER TABLE ONLY trace_days
    ADD CONSTRAINT trace_days_pkey PRIMARY KEY (app, day);
ALTER TABLE ONLY traces
    ADD CONSTRAINT traces_pkey PRIMARY KEY (id);
ALTER TABLE ONLY turns
    ADD CONSTRAINT turns_pkey PRIMARY KEY (workflow, conversation, number);
CREATE INDEX calls_by_run ON calls USING btree (run_id);
CREATE INDEX calls_by_time ON calls USING btree (started_at);
CREATE INDEX calls_unusual ON calls USING btree (started_at) WHERE ((input_tokens > 30000) OR ((input_tokens + output_tokens) = 0));
CREATE INDEX chunk_uses_by_hash ON chunk_uses USING btree (hash);
CREATE INDEX events_of_approval ON events USING btree (run_id, type) WHERE (type = ANY (ARRAY['approval_requested'::text, 'approval_decided'::text]));
CREATE INDEX holds_by_run ON holds USING btree (run_id);
CREATE INDEX runs_by_time ON runs USING btree (created_at);
CREATE INDEX runs_by_workflow ON runs USING btree (workflow, created_at);
CREATE INDEX runs_not_completed ON runs USING btree (status, created_at) WHERE (status <> 'completed'::text);
CREATE INDEX runs_placed ON runs USING btree (created_at) WHERE ((placement IS NOT NULL) AND (status = ANY (ARRAY['pending'::text, 'running'::text, 'interrupted'::text])));
CREATE INDEX spans_by_parent ON spans USING btree (trace, parent) WHERE (parent IS NOT NULL);
CREATE INDEX spans_by_response ON spans USING btree (trace, response, below, doubt, id) WHERE (response IS NOT NULL);
CREATE INDEX spans_with_content ON spans USING btree (app, step, started_at) WHERE (content IS NOT NULL);
CREATE INDEX traces_by_app ON traces USING btree (app, started_at, id);
CREATE INDEX traces_by_session ON traces USING btree (session, started_at, id) WHERE (session IS NOT NULL);
CREATE INDEX traces_by_time ON traces USING btree (started_at, id);
CREATE INDEX traces_failed ON traces USING btree (started_at, id) WHERE (errors > 0);
CREATE INDEX turns_by_run ON turns USING btree (run_id);
