<?xml version="1.0" encoding="UTF-8"?>
<products>
  <product><sku>SKU-0007</sku><name>Tide table</name><stock>120</stock></product>
  <product><sku>SKU-0031</sku><name>Hook &amp; line</name><stock>0</stock></product>
  <product><sku>SKU-0142</sku><name>Waders, tall</name><stock>14</stock></product>
  <product><sku>SKU-0588</sku><name>Chart display</name><stock>3</stock></product>
</products>
