-- Which causes cost the most time?
SELECT cause_key,
       count(*) AS incidents,
       CAST(round(sum(duration_ns) / 1e6) AS BIGINT) AS total_ms,
       count(DISTINCT host) AS hosts
FROM incidents
GROUP BY cause_key
ORDER BY sum(duration_ns) DESC
