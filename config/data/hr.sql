-- Sample rows. To make hr.db again: rm hr.db && sqlite3 hr.db < hr.sql
pragma page_size = 512;

create table employees (id integer primary key, role text not null, office text not null, hired_on text not null);

insert into employees values
  (999, 'Founder', 'Lisbon', '2019-04-01'),
  (1000, 'Accountant', 'Lisbon', '2021-09-13'),
  (1001, 'Buyer', 'Kraków', '2026-01-05'),
  (1002, 'Driver', 'Nairobi', '2026-01-19'),
  (1003, 'Engineer', 'Québec', '2026-02-02'),
  (1004, 'Packer', 'Perth', '2026-02-16'),
  (1005, 'Designer', 'Lima', '2026-03-02');
