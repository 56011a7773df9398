mod compare;
mod data_type;
