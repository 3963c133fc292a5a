//! Each rank greets the next one: `ringbell run -n 4 hello`.

fn main() -> ringbell::Result<()> {
    let world = ringbell::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    let mut greeter = [0];
    world.send_recv(&[rank], next, &mut greeter, previous, 0)?;
    println!("rank {rank} of {size} heard from rank {}", greeter[0]);
    Ok(())
}
