CREATE TABLE times (machine, layer, seconds, PRIMARY KEY (machine, layer));
INSERT INTO times VALUES ('some CPU', 'some layer', '{"direct": 0.002, "winograd-f4x3": 0.001}');
PRAGMA user_version = 1;
