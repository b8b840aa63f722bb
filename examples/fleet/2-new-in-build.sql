-- What began with the newest build?
WITH newest AS (
    SELECT build_id FROM incidents GROUP BY build_id ORDER BY min(time) DESC LIMIT 1
)
SELECT cause_key, substr(min(build_id), 1, 12) AS build, count(*) AS incidents
FROM incidents
GROUP BY cause_key
HAVING count(DISTINCT build_id) = 1 AND min(build_id) IN (SELECT build_id FROM newest)
ORDER BY count(*) DESC, cause_key
