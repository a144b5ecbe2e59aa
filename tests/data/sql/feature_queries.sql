-- Queries as people write them for features, each with a key named id. A blank line separates them.
-- Where the dialects differ, PostgreSQL's way to ask the same follows the line `-- postgres`.

SELECT id, label_date - signup > 365 AS loyal FROM customers

SELECT id, label_date - signup AS tenure_days FROM customers

SELECT id, signup + 30 AS trial_end, signup - 1 AS eve FROM customers

SELECT id, signup + INTERVAL '12 hours' AS noon FROM customers

SELECT id, signup + INTERVAL '1 month' AS renewal, signup - INTERVAL '1 year' AS before FROM customers

SELECT id, signup + visits * INTERVAL '1 day' AS due FROM customers

SELECT id, extract(year FROM signup) AS y, extract(month FROM signup) AS m, extract(day FROM signup) AS d FROM customers

SELECT id, extract(dow FROM signup) AS dow, extract(isodow FROM signup) AS isodow, extract(doy FROM signup) AS doy FROM customers

SELECT id, extract(week FROM signup) AS w, extract(quarter FROM signup) AS q, extract(isoyear FROM signup) AS y FROM customers

SELECT id, date_trunc('month', placed) AS m, date_trunc('week', placed) AS w, date_trunc('hour', placed) AS h FROM orders

SELECT id, shipped - placed AS wait FROM orders

SELECT id, extract(epoch FROM shipped - placed) / 3600 AS hours FROM orders

SELECT id, extract(day FROM shipped - placed) AS whole_days FROM orders

SELECT id, shipped - placed > INTERVAL '2 days' AS late FROM orders

SELECT id, extract(epoch FROM placed) AS seconds FROM orders

SELECT id, CAST(placed AS DATE) AS day, CAST(placed AS TIME) AS clock FROM orders

SELECT id, extract(hour FROM paid_at) AS utc_hour, paid_at::date AS utc_day FROM orders

SELECT id, extract(hour FROM paid_at AT TIME ZONE 'America/New_York') AS local_hour FROM orders

SELECT id, placed AT TIME ZONE 'Asia/Kolkata' AS instant FROM orders

SELECT id, extract(year FROM age(label_date, signup)) AS years, extract(month FROM age(label_date, signup)) AS months FROM customers

SELECT id, make_date(2026, 1 + visits % 12, 1) AS first_day FROM customers

SELECT id FROM orders WHERE placed >= '2025-06-01' AND placed < DATE '2025-09-01'

SELECT id FROM customers WHERE signup BETWEEN '2024-06-01' AND '2025-01-31'

SELECT id, least(signup, DATE '2025-01-01') AS a, greatest(signup, label_date) AS b FROM customers

SELECT id, date_diff('day', signup, label_date) AS days FROM customers
-- postgres
SELECT id, label_date - signup AS days FROM customers

SELECT id, strftime(placed, '%Y-%m') AS month_name FROM orders
-- postgres
SELECT id, to_char(placed, 'YYYY-MM') AS month_name FROM orders

SELECT id, time_bucket(INTERVAL '15 minutes', placed) AS bucket FROM orders
-- postgres
SELECT id, date_bin('15 minutes', placed, '2000-01-03') AS bucket FROM orders

SELECT id, last_day(signup) AS month_end FROM customers
-- postgres
SELECT id, (date_trunc('month', signup) + INTERVAL '1 month - 1 day')::date AS month_end FROM customers

SELECT customer AS id, sum(points) AS points FROM orders GROUP BY customer

SELECT id, power(2, 40) + visits AS big, power(visits, 0.5) AS root FROM customers

SELECT id, CAST(income AS INTEGER) AS rounded FROM customers

SELECT id, CAST(price AS INTEGER) AS rounded, round(price, 1) AS tenths FROM orders

SELECT id, floor(income / 1000) AS low, ceil(-income / 1000) AS high, trunc(-income) AS cut FROM customers

SELECT id, (visits - 20) % 7 AS remainder, abs(visits - 20) AS distance, sign(visits - 20) AS side FROM customers

SELECT id, visits / 4 AS exact, (visits - 20) // 4 AS whole FROM customers
-- postgres
SELECT id, visits / 4.0 AS exact, (visits - 20) / 4 AS whole FROM customers

SELECT id, income / nullif(visits, 0) AS per_visit FROM customers

SELECT id, ln(1 + income) AS a, log(10 + visits) AS b, exp(-visits / 10.0) AS c, sqrt(income) AS d FROM customers

SELECT id, sin(2 * pi() * extract(hour FROM placed) / 24) AS hour_sin FROM orders

SELECT id, price * quantity AS total, price * 1.19 AS gross FROM orders

SELECT id, points::bigint * quantity AS product FROM orders

SELECT id, coalesce(income, 0) AS income, income IS NULL AS unknown FROM customers

SELECT id, CASE WHEN income > 60000 THEN 'high' WHEN income > 30000 THEN 'middle' ELSE 'low' END AS band FROM customers

SELECT id, (plan = 'pro')::int AS pro, plan IS DISTINCT FROM 'free' AS paying FROM customers

SELECT id, greatest(income, 40000) AS floored, least(income, NULL) AS same FROM customers

SELECT id, plan IN ('pro', 'team') AS paid, plan NOT IN ('pro', NULL) AS unclear FROM customers

SELECT id, lower(email) AS a, upper(plan) AS b, length(email) AS c, trim('  ' || plan || ' ') AS d FROM customers

SELECT id, split_part(email, '@', 2) AS domain, substring(email FROM 2 FOR 3) AS part, left(email, 2) AS l, right(email, 3) AS r FROM customers

SELECT id, email LIKE '%.org' AS org, email ILIKE 'USER1%' AS early, position('@' IN email) AS at_sign FROM customers

SELECT id, plan || '-' || visits AS a, concat(plan, '-', visits) AS b, concat_ws('/', plan, email) AS c FROM customers

SELECT id, regexp_replace(email, '[0-9]', '#', 'g') AS masked, replace(email, '.', '_') AS safe, lpad(visits::text, 4, '0') AS padded FROM customers

SELECT id, md5(email) AS pseudonym FROM customers

SELECT id, regexp_extract(email, '(\d+)', 1)::int AS number FROM customers
-- postgres
SELECT id, substring(email FROM '(\d+)')::int AS number FROM customers

SELECT customer AS id, count(*) AS n, count(shipped) AS shipped, count(DISTINCT product) AS products FROM orders GROUP BY 1

SELECT customer AS id, sum(price) AS total, avg(price) AS mean, min(price) AS low, max(price) AS high FROM orders GROUP BY 1

SELECT customer AS id, avg(quantity) AS quantity, avg(points) AS points FROM orders GROUP BY 1

SELECT customer AS id, stddev(price) AS s, stddev_pop(price) AS p, variance(quantity) AS v FROM orders GROUP BY 1

SELECT product AS id, corr(price, quantity) AS r, covar_samp(price, quantity) AS c, regr_slope(price, quantity) AS slope FROM orders GROUP BY 1

SELECT customer AS id, sum(price) FILTER (WHERE quantity > 3) AS bulk, count(*) FILTER (WHERE shipped IS NULL) AS open FROM orders GROUP BY 1

SELECT customer AS id, sum(CASE WHEN product = 'a' THEN 1 ELSE 0 END) AS a, avg(CASE WHEN quantity > 2 THEN 1.0 ELSE 0 END) AS share FROM orders GROUP BY 1

SELECT customer AS id, percentile_cont(0.9) WITHIN GROUP (ORDER BY quantity) AS p90, percentile_disc(0.5) WITHIN GROUP (ORDER BY quantity) AS p50 FROM orders GROUP BY 1

SELECT customer AS id, median(quantity) AS middle FROM orders GROUP BY 1
-- postgres
SELECT customer AS id, percentile_cont(0.5) WITHIN GROUP (ORDER BY quantity) AS middle FROM orders GROUP BY 1

SELECT customer AS id, bool_or(shipped IS NULL) AS any_open, bool_and(quantity > 1) AS all_bulk FROM orders GROUP BY 1

SELECT customer AS id, string_agg(product, ',' ORDER BY placed) AS history, array_agg(quantity ORDER BY placed) AS quantities FROM orders GROUP BY 1

SELECT customer AS id, max(placed) - min(placed) AS span, max(paid_at) AS last_paid FROM orders GROUP BY 1

SELECT customer AS id, avg(shipped - placed) AS mean_wait, max(shipped - placed) AS longest_wait FROM orders GROUP BY 1

SELECT customer AS id, sum(price) AS total FROM orders GROUP BY customer HAVING count(*) >= 5

SELECT customer AS id, arg_max(product, placed) AS last_product, first(price ORDER BY placed) AS first_price FROM orders GROUP BY ALL
-- postgres
SELECT customer AS id, (array_agg(product ORDER BY placed DESC))[1] AS last_product, (array_agg(price ORDER BY placed))[1] AS first_price FROM orders GROUP BY 1

SELECT coalesce(product, 'all') AS id, sum(quantity) AS sold, grouping(product) AS is_total FROM orders GROUP BY ROLLUP (product)

SELECT customer AS id, a, b FROM (PIVOT orders ON product IN ('a', 'b') USING sum(quantity) GROUP BY customer)
-- postgres
SELECT customer AS id, sum(quantity) FILTER (WHERE product = 'a') AS a, sum(quantity) FILTER (WHERE product = 'b') AS b FROM orders GROUP BY 1

SELECT id, row_number() OVER (PARTITION BY customer ORDER BY placed) AS nth FROM orders

SELECT id, rank() OVER w AS a, dense_rank() OVER w AS b, percent_rank() OVER w AS c, cume_dist() OVER w AS d FROM customers WINDOW w AS (ORDER BY visits)

SELECT id, ntile(10) OVER (ORDER BY income, id) AS decile FROM customers

SELECT id, rank() OVER (ORDER BY income DESC) AS place FROM customers
-- postgres
SELECT id, rank() OVER (ORDER BY income DESC NULLS LAST) AS place FROM customers

SELECT id, lag(price) OVER w AS previous, lead(quantity, 2, 0) OVER w AS later FROM orders WINDOW w AS (PARTITION BY customer ORDER BY placed)

SELECT id, placed - lag(placed) OVER (PARTITION BY customer ORDER BY placed) AS gap FROM orders

SELECT id, sum(points) OVER (PARTITION BY customer ORDER BY placed) AS running FROM orders

SELECT id, sum(quantity) OVER (ORDER BY placed::date) AS with_peers FROM orders

SELECT id, stddev(price) OVER (PARTITION BY customer ORDER BY placed) AS running_spread FROM orders

SELECT id, avg(price) OVER (PARTITION BY customer ORDER BY placed ROWS BETWEEN 3 PRECEDING AND 1 PRECEDING) AS earlier_mean FROM orders

SELECT id, count(*) OVER (PARTITION BY customer ORDER BY placed RANGE BETWEEN INTERVAL '30 days' PRECEDING AND CURRENT ROW) AS last_month FROM orders

SELECT id, avg(quantity) OVER (PARTITION BY product ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW) AS others FROM orders

SELECT id, first_value(product) OVER w AS a, last_value(product) OVER w AS b, nth_value(product, 2) OVER w AS c FROM orders WINDOW w AS (PARTITION BY customer ORDER BY placed)

SELECT id, (income - avg(income) OVER ()) / stddev(income) OVER () AS z FROM customers

SELECT id, price / sum(price) OVER (PARTITION BY customer) AS share FROM orders

SELECT id, last_value(shipped IGNORE NULLS) OVER (PARTITION BY customer ORDER BY placed) AS last_shipped FROM orders
-- postgres
SELECT id, (SELECT shipped FROM orders e WHERE e.customer = o.customer AND e.placed <= o.placed AND shipped IS NOT NULL ORDER BY placed DESC LIMIT 1) AS last_shipped FROM orders o

SELECT customer AS id, product FROM orders QUALIFY row_number() OVER (PARTITION BY customer ORDER BY placed DESC) = 1
-- postgres
SELECT DISTINCT ON (customer) customer AS id, product FROM orders ORDER BY customer, placed DESC

WITH gaps AS (SELECT id, customer, placed, placed - lag(placed) OVER (PARTITION BY customer ORDER BY placed) > INTERVAL '45 days' AS starts FROM orders)
SELECT id, sum(coalesce(starts, true)::int) OVER (PARTITION BY customer ORDER BY placed) AS streak FROM gaps

SELECT DISTINCT ON (customer) customer AS id, price FROM orders ORDER BY customer, placed

SELECT o.id, r.rate FROM orders o ASOF JOIN rates r ON o.product = r.product AND o.placed >= r.valid_from
-- postgres
SELECT o.id, r.rate FROM orders o, LATERAL (SELECT rate FROM rates WHERE product = o.product AND valid_from <= o.placed ORDER BY valid_from DESC LIMIT 1) r

SELECT c.id, o.price AS last_price FROM customers c ASOF LEFT JOIN orders o ON c.id = o.customer AND c.label_date > o.placed
-- postgres
SELECT id, (SELECT price FROM orders WHERE customer = c.id AND placed < c.label_date ORDER BY placed DESC LIMIT 1) AS last_price FROM customers c

SELECT o.id, r.rate FROM orders o JOIN rates r ON o.product = r.product AND o.placed >= r.valid_from AND o.placed < r.valid_to

SELECT c.id, count(o.id) AS recent, coalesce(sum(o.price), 0) AS spent
FROM customers c LEFT JOIN orders o ON o.customer = c.id AND o.placed >= c.label_date - INTERVAL '90 days' AND o.placed < c.label_date
GROUP BY c.id

SELECT a.id, count(b.id) AS neighbours FROM orders a JOIN orders b ON b.placed BETWEEN a.placed - INTERVAL '1 day' AND a.placed GROUP BY a.id

SELECT id, EXISTS (SELECT 1 FROM orders o WHERE o.customer = c.id AND o.placed >= c.label_date AND o.placed < c.label_date + 30) AS returned FROM customers c

SELECT id FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer = c.id AND product = 'a')

SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM orders WHERE quantity = 5)

SELECT id, label_date - (SELECT max(placed)::date FROM orders WHERE customer = c.id AND placed < c.label_date) AS recency FROM customers c

SELECT id, plan, n FROM (SELECT id, plan FROM customers WHERE visits > 10) c FULL JOIN (SELECT customer AS id, count(*) AS n FROM orders WHERE product = 'b' GROUP BY 1) o USING (id)

SELECT c.id, o.product FROM customers c LEFT JOIN LATERAL (SELECT product FROM orders WHERE customer = c.id ORDER BY placed LIMIT 1) o ON true

SELECT id, income - mean AS above FROM customers, (SELECT avg(income) AS mean FROM customers) m

SELECT id FROM customers WHERE visits > 30 UNION SELECT customer FROM orders WHERE quantity = 5 EXCEPT SELECT id FROM customers WHERE plan = 'free'

SELECT day AS id, count(o.id) AS n FROM generate_series(TIMESTAMP '2025-03-01', TIMESTAMP '2025-04-01', INTERVAL '1 day') AS days(day) LEFT JOIN orders o ON o.placed::date = day GROUP BY day

SELECT id, weight FROM customers JOIN (VALUES ('free', 1), ('pro', 5)) AS weights(plan, weight) USING (plan)

WITH RECURSIVE chain(id, depth) AS (SELECT 1::bigint, 0 UNION ALL SELECT c.id, depth + 1 FROM customers c JOIN chain ON c.id IN (2 * chain.id, 2 * chain.id + 1)) SELECT * FROM chain

SELECT id, income FROM customers ORDER BY income, id LIMIT 20 OFFSET 5
