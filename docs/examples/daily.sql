-- Extract one day.
CREATE TEMPORARY VIEW of_day AS
SELECT * FROM file($orders) WHERE CAST(placed_at AS DATE) = $day;

-- Find each order's customer as of the order's own time, or -1, and load a sequence table.
INSERT INTO sales (order_id, customer_id, tier, placed_at)
SELECT o.order_id, coalesce(c.id, -1), c.tier, o.placed_at
FROM of_day o
LEFT JOIN history('crm') c
  ON c.id = o.customer_id AND c._valid_from <= o.placed_at AND (c._valid_to IS NULL OR o.placed_at < c._valid_to);
