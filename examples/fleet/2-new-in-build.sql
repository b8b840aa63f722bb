-- What began with the newest build?
WITH builds AS (
    SELECT build_id, min(time) AS first_seen FROM incidents GROUP BY build_id
), causes AS (
    SELECT cause_key, min(build_id) AS build_id, count(*) AS incidents
    FROM incidents
    GROUP BY cause_key
    HAVING count(DISTINCT build_id) = 1
)
SELECT cause_key, substr(build_id, 1, 12) AS build, incidents
FROM causes
JOIN builds USING (build_id)
WHERE first_seen = (SELECT max(first_seen) FROM builds)
ORDER BY incidents DESC, cause_key
